"""Looking inside a network: why it gave an answer, and how two set-ups differ."""

from engine.inspection.comparison import Comparison, Difference, Side, compare
from engine.inspection.heat import GradCam

__all__ = ["Comparison", "Difference", "GradCam", "Side", "compare"]
