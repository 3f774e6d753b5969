"""`nodelens validate`."""

from argparse import Namespace
from contextlib import closing

from app.cli import FAILED, OK, loading
from app.cli.terminal import Terminal
from engine.accessors import ValidationInputAccessor, ValidationOutputAccessor


def validate(call: Namespace, terminal: Terminal) -> int:
    setup = loading.setup_of(call)
    start, end = call.validation_range
    source = ValidationInputAccessor(call.validation_file, call.validation_path, start=start, end=end)
    counts = ValidationOutputAccessor(source, offset=call.label_offset)
    model = loading.described(setup, terminal)
    loading.require_pictures(model)
    counts.prepare(model.classes)
    with loading.compiled(model, setup, terminal) as network, closing(source.pictures()) as pictures:
        for picture in pictures:
            counts.count([prediction.index for prediction in network.classify(picture).top])
            del picture  # Frees a large picture before the next is decoded.
            terminal.progress("Validating", counts.images + len(source.unreadable), len(source.examples))

    for example, error in source.unreadable:
        terminal.complain(f"line {example.line}: {error}")
    doubt = _doubt(counts)
    if call.json:
        record = {"images": counts.images, "top1": counts.top1, "top5": counts.top5, "label_offset": counts.offset}
        errors = [{"file": e.name, "line": e.line, "error": str(error)} for e, error in source.unreadable]
        setting = {"network": network.name, "device": network.device}
        setting |= {"error": doubt} if doubt else {}
        terminal.record(record | {"unreadable": len(errors), "errors": errors} | setting)
    else:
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


def _doubt(counts: ValidationOutputAccessor) -> str | None:
    if counts.shift is None:
        return None
    offset, right = counts.shift
    cause = "counts from 1, or has a background class" if offset < counts.offset else "leaves out the network's class 0"
    return (
        f"the list seems to be off by one: shifted by {offset - counts.offset:+}, {right} of {counts.images} would be "
        f"right, not {counts.top1}. If it {cause}, give --label-offset {offset}; if not, --label-offset {counts.offset}"
    )
