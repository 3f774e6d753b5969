"""`nodelens teach`."""

from argparse import Namespace
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from app.cli import FAILED, OK
from app.cli.terminal import Terminal
from app.model.setup import Setup
from app.overlay.figures import alike_text, estimate_text
from app.sources.examples import Examples, by_subfolder
from engine.errors import InputError, OptionError
from engine.networks import Network, describe
from engine.networks.options import RUN_KEYWORDS
from engine.pictures import load_pictures
from engine.teaching import storage
from engine.teaching.learning import learn
from engine.teaching.lesson import BACKBONE, Example, Lesson
from engine.text import counted


def teach(call: Namespace, terminal: Terminal) -> int:
    setup = Setup.of({"network": call.network or BACKBONE} | {name: getattr(call, name) for name in RUN_KEYWORDS})
    folder, output = Path(call.folder).expanduser(), Path(call.output).expanduser()
    files = by_subfolder(folder)
    for name in [name for name, pictures in files.items() if not pictures]:
        if not storage.is_taught(folder / name):
            terminal.complain(f"{folder / name} holds no pictures, so it is no class")
        del files[name]
    if len(files) < (1 if storage.is_taught(setup.network) else 2):
        raise OptionError(f"{folder} needs a subfolder of pictures for each class, and at least two classes")
    by_hand = _check_output(output, setup.network)
    lesson, errors = _with_files(storage.start_lesson(setup.network, terminal.progress), files, setup, terminal)
    for error in errors:
        terminal.complain(error)
    storage.write_checkpoint(lesson, setup.network, output, repeatable=not by_hand)

    learnt = learn(lesson)
    assert learnt is not None
    counts = {each.name: len(each.examples) for each in lesson.shown}
    if call.json:
        classes = [
            {"name": name, "examples": n, "held_out": asdict(learnt.estimates[name])} for name, n in counts.items()
        ]
        about = {"output": str(output), "network": setup.network, "errors": [str(error) for error in errors]}
        terminal.record(about | {"classes": classes, "alike": learnt.alike})
    else:
        rows = [
            f"{counted(n, 'example'):>14}  {name}: {estimate_text(learnt.estimates[name])}"
            for name, n in counts.items()
        ]
        terminal.say(*rows, *map(alike_text, learnt.alike), f"Saved. Use it with --network {output}")
    return FAILED if errors else OK


def _check_output(output: Path, network: str) -> bool:
    """Whether the result will hold examples that no folder of photos can give again. Those are never replaced."""
    storage.check_output(output)

    def irreplaceable(folder: str | Path) -> bool:
        return storage.is_taught(folder) and not storage.read_lesson(Path(folder, storage.EXAMPLES)).about.get(
            "repeatable"
        )

    if output.resolve() != Path(network).resolve() and irreplaceable(output):
        raise OptionError(
            f"will not replace {output}: it holds examples that were taught in the window. "
            f"To add to them, give --network {output}"
        )
    return irreplaceable(network)


def _with_files(lesson: Lesson, files: Examples, setup: Setup, terminal: Terminal) -> tuple[Lesson, list[InputError]]:
    model, paths = describe(setup.network), [path for pictures in files.values() for path in pictures]
    assert model.embedding is not None
    errors, done, first_take = [], 0, lesson.next_take
    with (
        Network(model, setup, taps=[model.embedding], progress=terminal.progress) as network,
        closing(load_pictures(paths)) as pictures,
    ):
        for name, own in files.items():
            examples = []
            for picture in islice(pictures, len(own)):
                terminal.progress("Learning", done := done + 1, len(paths))
                if isinstance(picture, InputError):
                    errors.append(picture)
                else:
                    embedding = network.classify(picture, [model.embedding]).tensors[model.embedding][0]
                    examples.append(Example(embedding, first_take + done))
            lesson = lesson.with_examples(name, examples)
    return lesson, errors
