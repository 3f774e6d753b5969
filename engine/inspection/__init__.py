"""Looking inside a network: why it gave an answer, where its time goes, and how two set-ups differ."""

from engine.inspection.comparison import Comparison, Difference, compare, compare_saved
from engine.inspection.heat import GradCam
from engine.inspection.measuring import Side, measure

__all__ = ["Comparison", "Difference", "GradCam", "Side", "compare", "compare_saved", "measure"]
