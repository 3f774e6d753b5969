"""Everything that the user can ask for, as actions in menus."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QApplication, QMenu, QMessageBox

from app.pipeline import Change
from app.sources.cameras import Camera
from app.sources.pictures import Pictures
from app.sources.video import Video
from app.ui import exporting, networks, opening
from app.ui.camera_menu import CameraMenu
from app.ui.icons import icon
from app.ui.parts import menu_text, present
from app.ui.theme import THEMES
from engine.networks import BUILT_IN

if TYPE_CHECKING:
    from app.ui.window import Window

Key = QKeySequence.StandardKey
_GESTURES = """Click a class, or press 1 to 5: its heat map
Drag over the picture: classify only that region
Esc: clear the heat map, the region or the selection
Wheel: zoom. Double-click: fit
Drag with the right button, or with Shift: pan
Click the strip, the table or the graph: select a node
Right-click a node or a stage: replace it with a Dummy
Left and Right: the previous or next picture or frame
Space: freeze. N: next network. F11: presenter view"""


class Commands(QObject):
    def __init__(self, window: "Window") -> None:
        super().__init__(window)
        self._window, self._state = window, window.state
        self._paused: bool | None = None
        self._file_menu(window.menuBar().addMenu("&File"))
        self._source_menu(window.menuBar().addMenu("&Source"))
        self._network_menu(window.menuBar().addMenu("&Network"))
        self.view_menu = window.menuBar().addMenu("&View")
        self._view_menu(self.view_menu)
        menu = window.menuBar().addMenu("&Help")
        self.help = self._add(
            menu, "&Mouse and keys", partial(self._tell, "Mouse and keys", _GESTURES), Key.HelpContents
        )
        self.about = self._add(menu, "&About NodeLens", self._about)
        self._state.changed.connect(self._follow)
        self._state.selected.connect(self._enable)

    def paint_icons(self) -> None:
        for action, name in ((self.open, "open"), (self.back, "back"), (self.forward, "forward")):
            action.setIcon(icon(name))
        self.presenter.setIcon(icon("present"))
        self.camera.setIcon(icon("camera", "white"))
        self.freeze.setIcon(icon("play" if self._paused else "pause"))

    def _add(
        self, menu: QMenu, text: str, do: Callable[[], object], *keys: Key | str, checked: bool | None = None
    ) -> QAction:
        action = QAction(text, self, checkable=checked is not None, checked=bool(checked))
        bound = [QKeySequence.keyBindings(key) if isinstance(key, Key) else [QKeySequence(key)] for key in keys]
        action.setShortcuts(list({key.toString(): key for some in bound for key in some}.values()))
        action.setIconVisibleInMenu(False)
        if keys:
            action.setToolTip(
                f"{action.iconText()} ({action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)})"
            )
        action.triggered.connect(lambda: do())
        menu.addAction(action)
        self._window.addAction(action)  # So that its keys work while the presenter view hides the menus.
        return action

    def _file_menu(self, menu: QMenu) -> None:
        add, state, window = self._add, self._state, self._window
        self.open = add(menu, "&Open…", partial(opening.open_files, state, window), "Ctrl+O")
        self.open.setIconText("Open")
        self.open_folder = add(menu, "Open &folder…", partial(opening.open_folder, state, window), "Ctrl+Shift+O")
        self.open_stream = add(menu, "Open &stream…", lambda: present(opening.StreamDialog(state, window)), "Ctrl+U")
        self.recent = menu.addMenu("Open &recent")
        self.recent.aboutToShow.connect(self._fill_recent)
        self.samples = add(menu, "Sample p&hotos", partial(state.open, ()))
        self.paste = add(menu, "&Paste", self._paste, Key.Paste)
        menu.addSeparator()
        self.export_picture = add(menu, "Export p&icture…", partial(exporting.export_picture, state, window), "Ctrl+S")
        self.export_predictions = add(
            menu, "&Export predictions…", partial(exporting.export_predictions, state, window)
        )
        profile = partial(exporting.export_profile, state, window)
        self.export_profile = add(menu, "Export profi&le…", profile, "Ctrl+E")
        self.export_trace = add(menu, "Export Chrome &trace…", partial(profile, trace=True))
        menu.addSeparator()
        self.quit = add(menu, "&Quit", window.close, "Ctrl+Q", Key.Close)

    def _source_menu(self, menu: QMenu) -> None:
        add, view = self._add, self._window.view
        self.camera = add(menu, "Start camera", self._toggle_camera, "Ctrl+K")
        self.cameras = CameraMenu(self._state, self._window)
        menu.addMenu(self.cameras)
        self.mirror = add(
            menu, "&Mirror the view", lambda: view.set_mirrored(not view.mirrored), "Ctrl+M", checked=False
        )
        menu.addSeparator()
        self.freeze = add(menu, "&Freeze", self._toggle_freeze, "Space", checked=False)
        self.back = add(menu, "&Previous picture or frame", partial(self._step, -1), "Left")
        self.forward = add(menu, "&Next picture or frame", partial(self._step, 1), "Right")

    def _network_menu(self, menu: QMenu) -> None:
        add, state, window = self._add, self._state, self._window
        self.open_network = add(menu, "&Open network…", partial(networks.open_network, state, window), "Ctrl+N")
        self.open_labels = add(menu, "Open &labels…", partial(networks.open_labels, state, window))
        self.own_labels = add(menu, "Use its o&wn labels", partial(networks.forget_labels, state))
        self.preprocessing = add(
            menu, "Choose &preprocessing…", lambda: networks.ask_preprocessing(state, window, state.pipeline.wanted)
        )
        self.input_size = add(
            menu, "Choose input &size…", lambda: networks.ask_size(state, window, state.pipeline.wanted)
        )
        self.activation = add(
            menu, "Choose how s&cores are read…", lambda: networks.ask_activation(state, window, state.pipeline.wanted)
        )
        self.download = add(menu, "&Download all for offline use", partial(networks.download_all, state))
        menu.addSeparator()
        self.next_network = add(menu, "&Next network", partial(state.next_network, 1), "N")
        self.previous_network = add(menu, "Pre&vious network", partial(state.next_network, -1), "Shift+N")
        menu.addSeparator()
        self.inspect = add(menu, "Show &feature maps", partial(window.show_panel, "Tensors"))
        self.dummy = add(menu, "&Replace with Dummy", state.replace_with_dummy, "Ctrl+D")
        self.undo = add(menu, "&Undo Dummies", lambda: state.change(dummies=()), Key.Undo)
        menu.addSeparator()
        self.tune = add(
            menu, "&Tune kernels for this device", lambda: state.pipeline.load(state.pipeline.wanted, tune=True)
        )

    def _view_menu(self, menu: QMenu) -> None:
        add, settings, window = self._add, self._state.settings, self._window
        self.presenter = add(menu, "&Presenter view", window.toggle_presenter, "F11", checked=False)
        self.zoom_in = add(menu, "Zoom &in", partial(window.view.zoom_by, 1.4), "Ctrl++", "Ctrl+=")
        self.zoom_out = add(menu, "Zoom &out", partial(window.view.zoom_by, 1 / 1.4), "Ctrl+-")
        self.fit = add(menu, "&Fit", window.view.fit, "Ctrl+0")
        menu.addSeparator()
        heat = menu.addMenu("&Heat map")
        places = enumerate(("First", "Second", "Third", "Fourth", "Fifth"))
        self.heat = [add(heat, f"{n} class", partial(window.view.toggle_heat, i), str(i + 1)) for i, n in places]
        self.clear = add(menu, "&Clear heat map, region or selection", self._escape, "Esc")
        self.crop = add(menu, "Show the c&rop", partial(self._flip, "show_crop"), checked=settings.show_crop)
        self.strip = add(
            menu, "Show the &strip of times", partial(self._flip, "show_strip"), checked=settings.show_strip
        )
        themes, group = menu.addMenu("&Theme"), QActionGroup(self)
        self.themes = {
            name: group.addAction(add(themes, text, partial(window.set_theme, name), checked=name == settings.theme))
            for name, text in THEMES.items()
        }
        menu.addSeparator()
        self.search = add(menu, "Search &nodes", window.search_nodes, "Ctrl+F")
        self.panels = {
            name: add(menu, f"{name} panel", partial(window.show_panel, name), f"Ctrl+{place}")
            for place, name in enumerate(window.PANELS, 1)
        }
        self.hide_panels = add(menu, "Hi&de or show the panels", window.toggle_panels, "F9")
        movable = partial(self._flip, "movable_panels")
        self.movable = add(menu, "&Movable panels", movable, checked=settings.movable_panels)

    def _follow(self, change: Change) -> None:
        result = self._state.pipeline.result
        if change & (Change.SOURCE | Change.NETWORK | Change.PROFILE) or self.export_picture.isEnabled() != bool(
            result
        ):
            self._enable()

    def _enable(self) -> None:
        state, pipeline = self._state, self._state.pipeline
        source, loaded = pipeline.source, state.loaded
        self.export_picture.setEnabled(pipeline.result is not None)
        self.export_predictions.setEnabled(bool(loaded and isinstance(source, Pictures) and source.paths))
        for action in (self.export_profile, self.export_trace):
            action.setEnabled(state.profile is not None)
        for action in (self.back, self.forward):
            action.setEnabled(isinstance(source, Pictures | Video))
        self.camera.setText("Stop camera" if isinstance(source, Camera) else "Start camera")
        self.camera.setToolTip(f"{self.camera.text()}. No frame is stored unless you export it.")
        self.mirror.setChecked(self._window.view.mirrored)
        self.freeze.setEnabled(bool(source and source.moves))
        self.freeze.setChecked(paused := bool(source and source.paused))
        if paused != self._paused:
            self._paused = paused
            self.paint_icons()
        self.dummy.setEnabled(bool(state.replaceable()))
        self.undo.setEnabled(bool(pipeline.wanted.dummies))
        self.own_labels.setEnabled("labels" in pipeline.wanted.preparation)
        self.preprocessing.setEnabled(own := pipeline.wanted.network not in BUILT_IN)
        self.activation.setEnabled(own)
        self.input_size.setEnabled(own and "input_size" in pipeline.wanted.preparation)
        self.tune.setEnabled(pipeline.wanted.target in ("cl", "gles"))

    def _fill_recent(self) -> None:
        self.recent.clear()
        settings = self._state.settings
        for name in settings.recent:
            self.recent.addAction(menu_text(name)).triggered.connect(partial(self._reopen, name))
        self.recent.addSeparator()
        clear = self.recent.addAction("&Clear this list")
        clear.setEnabled(bool(settings.recent))
        clear.triggered.connect(self._forget)

    def _reopen(self, name: str, checked: bool = False) -> None:
        self._state.open([name])

    def _forget(self) -> None:
        self._state.settings.recent = []
        self._state.settings.save()

    def _paste(self) -> None:
        if (data := QApplication.clipboard().mimeData()) is not None:
            opening.receive(self._state, data)

    def _toggle_camera(self) -> None:
        (self._state.stop_camera if isinstance(self._state.pipeline.source, Camera) else self._state.start_camera)()

    def _toggle_freeze(self) -> None:
        if (source := self._state.pipeline.source) is not None:
            source.pause(not source.paused)

    def _step(self, by: int) -> None:
        source = self._state.pipeline.source
        if isinstance(source, Pictures):
            source.show(source.index + by)
        elif isinstance(source, Video):
            source.step(by)

    def _flip(self, name: str) -> None:
        settings = self._state.settings
        setattr(settings, name, not getattr(settings, name))
        settings.save()
        self._window.obey_settings()

    def _escape(self) -> None:
        request = self._state.pipeline.request
        if request.heat is not None:
            self._state.ask(heat=None)
        elif request.region is not None:
            self._state.ask(region=None)
        elif self._window.presenting:
            self._window.toggle_presenter()
        else:
            self._state.select(None)
            self._window.view.setFocus()

    def _about(self) -> None:
        self._tell(
            "About NodeLens",
            f"NodeLens {version('nodelens')}\nSee what a neural network sees, and where its time goes.\n\n"
            "MIT licence. The built-in networks' weights are timm's. The sample photos are CC0, by Rachel Michetti, "
            "Stefan van der Walt and Lav Varshney.",
        )

    def _tell(self, title: str, text: str) -> None:
        box = QMessageBox(QMessageBox.Icon.NoIcon, title, text, parent=self._window)
        box.setTextFormat(Qt.TextFormat.PlainText)
        present(box)
