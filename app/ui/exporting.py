"""The export dialogs. What is written is what was on screen when the dialog opened, and a thread writes it."""

from collections.abc import Callable, Iterator
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from app import exports
from app.analyst import Analyst
from app.child import ChildEnded
from app.exports.picture import write_picture
from app.exports.tables import Record
from app.sources.pictures import Pictures
from app.tasks import Task
from app.ui.parts import choose_files, present
from app.ui.state import State
from engine.errors import EngineError

Writer = Callable[[Task, str, list[str]], None]
"""Given the destination, and the inputs that it must not be."""

_TABLES = {"CSV (*.csv)": "csv", "JSON (*.json)": "json"}


def export_picture(state: State, parent: QWidget) -> None:
    if (result := state.pipeline.result) is None:
        return
    answer, outline, settings = result.answer, result.loaded.outline, state.settings
    crop = answer.crop if settings.show_crop or answer.heat is not None else None
    profile = state.profile if settings.show_strip else None

    def write(task: Task, path: str, inputs: list[str]) -> None:
        write_picture(
            path, result.frame.pixels, answer.top, caption=outline.name, crop=crop, profile=profile, heat=answer.heat,
            meaningless=outline.meaningless, inputs=inputs,
        )  # fmt: skip

    stem = "frame" if result.steadied or "/" in result.frame.name else Path(result.frame.name).stem
    _ask(state, parent, "Export picture", f"{stem}-annotated", {"PNG (*.png)": "png", "JPEG (*.jpg)": "jpg"}, write)


def export_predictions(state: State, parent: QWidget) -> None:
    source, loaded = state.pipeline.source, state.loaded
    if not isinstance(source, Pictures) or loaded is None:
        return

    def records(task: Task) -> Iterator[Record]:
        outline = task.child().call(Analyst.load, loaded.setup)
        for done, path in enumerate(source.paths):
            task.report(f"Classifying {done + 1:,} of {len(source.paths):,}", done, len(source.paths))
            try:
                top = task.child().call(Analyst.glance, str(path))
                about = outline.meaningless, outline.activation
                yield exports.prediction_record(path, outline.name, outline.device, top, *about)
            except ChildEnded:
                raise
            except EngineError as error:
                yield exports.error_record(path, error)

    def write(task: Task, path: str, inputs: list[str]) -> None:
        exports.write_predictions(path, records(task), inputs)

    _ask(state, parent, "Export predictions", "predictions", _TABLES, write)


def export_profile(state: State, parent: QWidget, *, trace: bool = False) -> None:
    profile, loaded = state.profile, state.loaded
    if profile is None or loaded is None:
        return

    def write(task: Task, path: str, inputs: list[str]) -> None:
        exports.write_profile(path, profile, loaded.outline.name, loaded.outline.device, inputs, trace=trace)

    formats = {"Chrome trace (*.json)": "trace.json"} if trace else _TABLES
    _ask(state, parent, "Export trace" if trace else "Export profile", "profile", formats, write)


def _ask(state: State, parent: QWidget, title: str, stem: str, formats: dict[str, str], write: Writer) -> None:
    def chosen(names: list[str]) -> None:
        path, inputs = names[0], state.inputs()
        state.run("Exporting", lambda task: write(task, path, inputs), lambda _: state.said.emit(f"Saved {path}"))

    dialog = choose_files(parent, title, QFileDialog.FileMode.AnyFile, list(formats), chosen)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    # The dialog adds the suffix itself, so that it asks before it replaces the file that is really meant.
    dialog.setDefaultSuffix(suffix := next(iter(formats.values())))
    dialog.filterSelected.connect(lambda name: dialog.setDefaultSuffix(formats.get(name, suffix)))
    dialog.selectFile(f"{stem}.{suffix}")
    present(dialog)
