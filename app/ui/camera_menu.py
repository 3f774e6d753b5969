"""The cameras by name, and the resolutions to ask them for."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from app.sources import live
from app.ui.parts import TIMES, menu_text
from app.ui.state import State


class CameraMenu(QMenu):
    """Filled as it opens, so that a camera plugged in a moment ago is there."""

    def __init__(self, state: State, parent: QWidget) -> None:
        super().__init__("Choose c&amera", parent)
        self._state = state
        self.aboutToShow.connect(self.fill)

    def fill(self) -> None:
        self.clear()
        cameras, running = live.cameras(), self._running()
        for camera in cameras:
            action = self.addAction(menu_text(camera.name or f"Camera {camera.index}"))
            action.setCheckable(True)
            action.setChecked(running is not None and running.index == camera.index)
            action.triggered.connect(partial(self._start, camera.index))
        if not cameras:
            self.addAction("No camera found").setEnabled(False)
        self.addSeparator()
        for resolution in live.RESOLUTIONS:
            action = self.addAction(resolution.replace("x", f" {TIMES} "))
            action.setCheckable(True)
            action.setChecked(resolution == self._state.settings.resolution)
            action.triggered.connect(partial(self._resize, resolution))

    def _running(self) -> live.Camera | None:
        source = self._state.pipeline.source
        return source if isinstance(source, live.Camera) else None

    def _start(self, index: int, checked: bool = False) -> None:
        self._state.start_camera(index)

    def _resize(self, resolution: str, checked: bool = False) -> None:
        self._state.settings.resolution = resolution
        if running := self._running():
            self._state.start_camera(running.index)
