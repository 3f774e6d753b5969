"""`nodelens validate`."""

from argparse import Namespace
from collections import Counter
from contextlib import closing
from pathlib import Path

from app.cli import FAILED, OK, loading
from app.cli.terminal import Terminal
from app.exports.tables import Record, top_record
from app.overlay.content import short_label
from app.sources.examples import by_subfolder
from engine.accessors import ValidationInputAccessor, ValidationOutputAccessor
from engine.accessors.picture_lists import Example, folder_label
from engine.errors import InputError, OptionError
from engine.pictures import SUFFIXES

_CONFUSIONS_SHOWN = 5


def validate(call: Namespace, terminal: Terminal) -> int:
    setup, source = loading.setup_of(call), _source(call, terminal)
    counts = ValidationOutputAccessor(source, offset=call.label_offset)
    model = loading.described(setup, terminal)
    loading.require_pictures(model)
    counts.prepare(model.classes)
    answers = []
    with loading.compiled(model, setup, terminal) as network, closing(source.pictures()) as pictures:
        for picture in pictures:
            answers.append((source.current, top := network.classify(picture).top))
            counts.count([prediction.index for prediction in top])
            del picture  # Frees a large picture before the next is decoded.
            terminal.progress("Validating", counts.images + len(source.unreadable), len(source.examples))
    one_of_each = {example.label: example for example, _ in answers}
    truths = {label: counts.class_of(example) for label, example in one_of_each.items()}
    wrong = [
        {"file": example.name, "expected": model.labels[truth], "expected_index": truth, "top": top_record(top)}
        for example, top in answers
        if top[0].index != (truth := truths[example.label])
    ]

    for example, error in source.unreadable:
        terminal.complain(f"line {example.line}: {error}" if example.line else error)
    doubt = _doubt(counts)
    if call.json:
        record = {"images": counts.images, "top1": counts.top1, "top5": counts.top5, "label_offset": counts.offset}
        errors = [{"file": e.name, "line": e.line or None, "error": str(error)} for e, error in source.unreadable]
        setting = {"network": network.name, "device": network.device}
        setting |= {"error": doubt} if doubt else {}
        mistakes = {"confusions": _confusions(wrong), "wrong": wrong}
        terminal.record(record | {"unreadable": len(errors), "errors": errors} | setting | mistakes)
    else:
        if wrong and not doubt:
            _show_mistakes(wrong, terminal)
        unread = f", and {len(source.unreadable)} unreadable" if source.unreadable else ""
        terminal.say(f"{network.name} on {network.device}: {counts.images} pictures{unread}")
        if counts.images:
            for name, right in (("top-1", counts.top1), ("top-5", counts.top5)):
                terminal.say(f"{name}  {right / counts.images:7.2%}  ({right} of {counts.images})")
        if counts.offset and call.label_offset is None:
            terminal.say(
                "The network's class 0 is a background that the list does not count, so 1 was added to its numbers."
            )
    if doubt:
        terminal.complain(doubt)
    return FAILED if source.unreadable or doubt else OK


def _source(call: Namespace, terminal: Terminal) -> ValidationInputAccessor:
    start, end = call.validation_range
    if call.folder is not None and call.validation_path is not None:
        raise OptionError("give either FOLDER or --validation-path")
    if call.validation_file is not None:
        return ValidationInputAccessor(call.validation_file, call.folder or call.validation_path, start=start, end=end)
    if call.folder is None:
        raise OptionError("give a FOLDER with a subfolder for each class, or a list with --validation-file")
    loading.refuse_address(call.folder)
    folder = Path(call.folder)
    if folder.is_file():
        raise OptionError(f"{folder} is not a folder: a list of pictures goes with --validation-file")
    classes = by_subfolder(folder)
    examples = [Example(0, str(path), folder_label(name)) for name, paths in classes.items() for path in paths]
    if not examples:
        raise InputError(f"{folder} has no subfolder with pictures: put each class's in one that has its name")
    if loose := sum(path.suffix.lower() in SUFFIXES and path.is_file() for path in folder.glob("[!.]*")):
        terminal.complain(f"{folder}: pictures that are in no subfolder have no class, so {loose} are left out")
    return ValidationInputAccessor(folder, Path(), start=start, end=end, examples=examples)


def _confusions(wrong: list[Record]) -> list[Record]:
    """The commonest first."""
    pairs = Counter((mistake["expected"], mistake["top"][0]["label"]) for mistake in wrong)
    return [{"expected": expected, "taken_for": found, "count": n} for (expected, found), n in pairs.most_common()]


def _show_mistakes(wrong: list[Record], terminal: Terminal) -> None:
    rows = [
        (
            each["file"],
            short_label(each["expected"]),
            short_label(each["top"][0]["label"]),
            f"{each['top'][0]['score']:.1%}",
        )
        for each in wrong
    ]
    terminal.table(("wrong", "is", "taken for", ">score"), rows)
    terminal.say("")
    if repeated := [each for each in _confusions(wrong)[:_CONFUSIONS_SHOWN] if each["count"] > 1]:
        pairs = [(short_label(each["expected"]), short_label(each["taken_for"]), each["count"]) for each in repeated]
        terminal.table(("most often", "taken for", ">times"), pairs)
        terminal.say("")


def _doubt(counts: ValidationOutputAccessor) -> str | None:
    if counts.shift is None:
        return None
    offset, right = counts.shift
    cause = "counts from 1, or has a background class" if offset < counts.offset else "leaves out the network's class 0"
    return (
        f"the list seems to be off by one: shifted by {offset - counts.offset:+}, {right} of {counts.images} would be "
        f"right, not {counts.top1}. If it {cause}, give --label-offset {offset}; if not, --label-offset {counts.offset}"
    )
