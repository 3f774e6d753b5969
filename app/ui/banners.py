"""Messages above the picture. None of them blocks the window."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QPushButton

from app.pipeline import Failure
from app.setup import Setup
from app.ui.parts import Text, milliseconds, row, sentence
from app.ui.state import State

_LONGEST = 900


class _Banner(QFrame):
    def __init__(self, kind: str, *buttons: QPushButton) -> None:
        super().__init__()
        self.setObjectName(kind)
        self.text = Text(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        layout = row(self.text, 1, *buttons)
        layout.setContentsMargins(12, 6, 8, 6)
        self.setLayout(layout)
        self.hide()


class ErrorBanner(_Banner):
    """The latest failure. One about a network goes away when another loads, any other when a new source opens."""

    def __init__(self, state: State) -> None:
        self.retry, self.dismiss = QPushButton("Try again"), QPushButton("Dismiss")
        super().__init__("error", self.retry, self.dismiss)
        self.setAccessibleName("Error")
        self._state = state
        self._setup: Setup | None = None
        self._source: object = None
        self.retry.clicked.connect(self._retry)
        self.dismiss.clicked.connect(self.hide)
        state.changed.connect(self._follow)

    def tell(self, failure: Failure) -> None:
        pipeline, message = self._state.pipeline, sentence(str(failure.error))
        self._setup = failure.setup or (None if pipeline.loaded or pipeline.loading else pipeline.wanted)
        self.text.say(message if len(message) <= _LONGEST else message[:_LONGEST] + "…")
        self._source = pipeline.source
        self.retry.setVisible(self._setup is not None)
        self.show()

    def _retry(self) -> None:
        if self._setup is not None:
            self._state.use(self._setup)

    def _follow(self) -> None:
        pipeline = self._state.pipeline
        if pipeline.loading if self._setup else pipeline.source is not self._source:
            self._setup, self._source = None, pipeline.source
            self.hide()


class RetryBanner(_Banner):
    """For a stream that is not tried again until the user says so."""

    def __init__(self, state: State) -> None:
        self.retry = QPushButton("Try again")
        super().__init__("warning", self.retry)
        self.setAccessibleName("Stream not opened")
        self.text.say("This stream is not tried again by itself: cameras lock an address out after a few failures.")
        self._state = state
        self.retry.clicked.connect(self._retry)
        state.changed.connect(self._follow)

    def _retry(self) -> None:
        if (source := self._state.pipeline.source) is not None:
            source.retry()

    def _follow(self) -> None:
        source = self._state.pipeline.source
        self.setVisible(source is not None and source.gave_up)


class DummyBanner(_Banner):
    """What was replaced, and what that saved."""

    def __init__(self, state: State) -> None:
        self.undo = QPushButton("Undo")
        super().__init__("warning", self.undo)
        self.setAccessibleName("Dummy in place")
        self._state = state
        self.undo.clicked.connect(lambda: state.change(dummies=()))
        state.measured.connect(self._refresh)

    def _refresh(self) -> None:
        state = self._state
        dummies = state.loaded.setup.dummies if state.loaded else ()
        self.setVisible(bool(dummies))
        if dummies and state.profile:
            names = ", ".join(dummies[:3]) + (f" and {len(dummies) - 3} more" if dummies[3:] else "")
            whole = f" instead of {milliseconds(before)}" if (before := state.whole_ms()) else ""
            taken = milliseconds(state.profile.total_ms)
            self.text.say(f"Without {names}, a frame takes {taken}{whole}. Predictions are meaningless.")
