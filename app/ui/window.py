"""The main window: the parts, and where they go."""

from PySide6.QtCore import QByteArray, Qt, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication, QIcon, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QApplication, QDockWidget, QMainWindow, QTabWidget, QWidget

from app.pipeline import Change, Failure
from app.sources.files import ASSETS
from app.sources.video import Video
from app.ui import networks, opening
from app.ui.banners import DummyBanner, ErrorBanner, RetryBanner
from app.ui.commands import Commands
from app.ui.filmstrip import Filmstrip
from app.ui.icons import icon
from app.ui.panels.base import Panel
from app.ui.panels.comparison import ComparePanel
from app.ui.panels.frames import FramesPanel
from app.ui.panels.graph import GraphPanel
from app.ui.panels.nodes import NodesPanel
from app.ui.panels.tensors import TensorsPanel
from app.ui.parts import column
from app.ui.state import State
from app.ui.status import Status
from app.ui.theme import apply_theme
from app.ui.toolbar import Toolbar
from app.ui.transport import Transport
from app.ui.view import PictureView
from engine.errors import GraphError
from engine.networks import ActivationNeeded, PreprocessingNeeded, SizeNeeded
from engine.text import printable

_LAYOUT_VERSION = 1


class Window(QMainWindow):
    PANELS = ("Nodes", "Graph", "Tensors", "Frames", "Compare")
    closing = Signal()

    def __init__(self, state: State) -> None:
        super().__init__()
        if QApplication.style().objectName() != "fusion":
            QApplication.setStyle("Fusion")
        self.state = state
        state.setParent(self)
        self._before_presenting: tuple[QByteArray, QByteArray, Qt.WindowState] | None = None
        self._put_away: QByteArray | None = None
        self.view = PictureView(state)
        self.commands = commands = Commands(self)
        self.toolbar, self.status = Toolbar(state, commands), Status(state)
        self.error, self.retry, self.dummy = ErrorBanner(state), RetryBanner(state), DummyBanner(state)
        self.filmstrip = Filmstrip(state)
        self.transport = Transport(state, (commands.back, commands.freeze, commands.forward))
        node_actions = [commands.inspect, commands.dummy, commands.undo]
        self.nodes, self.graph = NodesPanel(state, node_actions), GraphPanel(state, node_actions)
        self.tensors, self.frames, self.comparison = TensorsPanel(state), FramesPanel(state), ComparePanel(state)
        centre = QWidget()
        banners = self.error, self.retry, self.dummy
        centre.setLayout(column(*banners, self.view, 1, self.transport, self.filmstrip, spacing=0))
        self.setCentralWidget(centre)
        self.addToolBar(self.toolbar)
        self.setStatusBar(self.status)
        self.setWindowIcon(QIcon(str(ASSETS / "icon.svg")))
        self.setAcceptDrops(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        self.docks: dict[str, QDockWidget] = {}
        panels = self.nodes, self.graph, self.tensors, self.frames, self.comparison
        for name, panel in zip(self.PANELS, panels, strict=True):
            self._add_dock(name, panel)
        self.docks["Nodes"].raise_()
        self.set_theme(state.settings.theme)
        self.obey_settings()
        self._follow(Change.SOURCE)
        self._restore()
        self.view.setFocus()
        state.changed.connect(self._follow)
        state.failed.connect(self._tell)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._follow_the_system)

    @property
    def presenting(self) -> bool:
        return self._before_presenting is not None

    def set_theme(self, name: str) -> None:
        self.state.settings.theme = name
        self.state.settings.save()
        apply_theme(self, name)
        self.commands.paint_icons()
        for choosers in (self.toolbar.choosers, self.comparison.other):
            choosers.fast_math.setIcon(icon("fast"))

    def obey_settings(self) -> None:
        """Panels that cannot be moved need no title bar beside their tab."""
        movable = self.state.settings.movable_panels
        for dock in self.docks.values():
            if movable == ((old := dock.titleBarWidget()) is not None):
                dock.setFloating(False)
                dock.setTitleBarWidget(None if movable else QWidget())  # type: ignore[arg-type]
                if old is not None:
                    old.deleteLater()
        self.view.update()

    def show_panel(self, name: str) -> None:
        if self.presenting:
            self.toggle_presenter()
        if self._put_away is not None:
            self.toggle_panels()
        self.docks[name].show()
        self.docks[name].raise_()

    def search_nodes(self) -> None:
        self.show_panel("Nodes")
        self.nodes.search.setFocus()
        self.nodes.search.selectAll()

    def toggle_panels(self) -> None:
        if self.presenting:
            return
        if any(dock.isVisible() for dock in self.docks.values()):
            self._put_away = self._hide_docks()
        elif self._put_away is not None:
            self.restoreState(self._put_away, _LAYOUT_VERSION)
            self._put_away = None
        else:
            for dock in self.docks.values():
                dock.show()

    def toggle_presenter(self) -> None:
        before = self._before_presenting
        if before is None:
            self._before_presenting = self.saveGeometry(), self._hide_docks(), self.windowState()
            self.showFullScreen()
        else:
            self._before_presenting = None
            self.setWindowState(before[2])
            self.restoreState(before[1], _LAYOUT_VERSION)
        for bar in (self.menuBar(), self.toolbar, self.status):
            bar.setVisible(not self.presenting)
        self.commands.presenter.setChecked(self.presenting)
        self.view.set_presenting(self.presenting)
        self.view.setFocus()
        self._follow(Change.SOURCE)

    def showEvent(self, event: QShowEvent) -> None:
        if not (event.spontaneous() or self.state.settings.docks or self.presenting):
            self.resizeDocks([self.docks["Nodes"]], [_panel_width(self.width())], Qt.Orientation.Horizontal)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The panels grow with the window, unless the user has given them a width."""
        usual = [d for d in self.docks.values() if d.isVisible() and d.width() == _panel_width(event.oldSize().width())]
        if usual:
            self.resizeDocks(usual, [_panel_width(self.width())] * len(usual), Qt.Orientation.Horizontal)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if event.mimeData().hasUrls() or event.mimeData().hasImage():
            event.setDropAction(Qt.DropAction.CopyAction)  # A move would let the sender delete its file.
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        opening.receive(self.state, event.mimeData())
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()

    def closeEvent(self, event: QCloseEvent) -> None:
        if self.state.pipeline.closed:
            return
        self.closing.emit()
        layout = self._before_presenting or (self.saveGeometry(), self.saveState(_LAYOUT_VERSION))
        self.state.settings.geometry, self.state.settings.docks = _text(layout[0]), _text(layout[1])
        self.state.close()

    def _add_dock(self, name: str, panel: Panel) -> None:
        dock = self.docks[name] = QDockWidget(name, self)
        dock.setObjectName(name)
        dock.setWidget(panel)
        dock.visibilityChanged.connect(panel.set_seen)
        self.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, dock)
        if name != "Nodes":
            self.tabifyDockWidget(self.docks["Nodes"], dock)

    def _hide_docks(self) -> QByteArray:
        layout = self.saveState(_LAYOUT_VERSION)
        for dock in self.docks.values():
            dock.hide()
        return layout

    def _restore(self) -> None:
        settings = self.state.settings
        if not self.restoreGeometry(QByteArray.fromBase64(settings.geometry.encode(errors="ignore"))):
            room = self.screen().availableSize()
            self.resize(min(room.width(), 1280), min(room.height(), 780))
        self.restoreState(QByteArray.fromBase64(settings.docks.encode(errors="ignore")), _LAYOUT_VERSION)

    def _follow_the_system(self) -> None:
        self.set_theme(self.state.settings.theme)

    def _follow(self, change: Change) -> None:
        source, result = self.state.pipeline.source, self.state.pipeline.result
        if Change.SOURCE in change:
            name = printable(source.name).replace("[*]", "[*][*]") if source else ""
            self.setWindowTitle(f"{name} - NodeLens" if name else "NodeLens")
            self.transport.setVisible(isinstance(source, Video) and not self.presenting)
            self.filmstrip.setVisible(len(self.filmstrip.paths) > 1 and not self.presenting)
        if result and result.answer.heat_problem and self.state.pipeline.request.heat is not None:
            self.state.ask(heat=None)
            self.error.tell(Failure(GraphError(result.answer.heat_problem)))

    def _tell(self, failure: Failure) -> None:
        if isinstance(failure.error, PreprocessingNeeded) and failure.setup is not None:
            networks.ask_preprocessing(self.state, self, failure.setup)
        elif isinstance(failure.error, SizeNeeded) and failure.setup is not None:
            networks.ask_size(self.state, self, failure.setup)
        elif isinstance(failure.error, ActivationNeeded) and failure.setup is not None:
            networks.ask_activation(self.state, self, failure.setup, str(failure.error).partition("\n")[0])
        else:
            self.error.tell(failure)


def _panel_width(window: int) -> int:
    return max(window * 3 // 10, 380)


def _text(data: QByteArray) -> str:
    return bytes(data.toBase64().data()).decode()
