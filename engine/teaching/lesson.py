"""What has been taught. A lesson never changes: each edit gives a new one, so undoing is keeping the old."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from engine.errors import OptionError
from engine.tensor import Array

BACKBONE = "vit_small_patch16_224"
"""Of the built-in networks, its embedding sorts unseen photos best by far."""
MOST_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Example:
    embedding: Array
    take: int
    """Frames of one take are nearly the same picture, so they are never used to test each other."""
    thumbnail: Array | None = None


@dataclass(frozen=True, eq=False)
class TaughtClass:
    name: str
    examples: tuple[Example, ...] = ()


@dataclass(frozen=True, eq=False)
class Lesson:
    classes: tuple[TaughtClass, ...] = ()
    prior: Array | None = None
    """The weights of the backbone's own classifier, which say what directions of the embedding carry meaning."""

    @property
    def shown(self) -> list[TaughtClass]:
        """The classes that have examples."""
        return [each for each in self.classes if each.examples]

    @property
    def next_take(self) -> int:
        return 1 + max((example.take for each in self.classes for example in each.examples), default=-1)

    def find(self, name: str) -> int | None:
        wanted = tidied(name).casefold()
        return next((place for place, each in enumerate(self.classes) if each.name.casefold() == wanted), None)

    def with_class(self, name: str) -> "Lesson":
        if len(self.classes) == MOST_CLASSES:
            raise OptionError(f"a lesson may have at most {MOST_CLASSES} classes")
        return replace(self, classes=(*self.classes, TaughtClass(self._free(name))))

    def renamed(self, place: int, name: str) -> "Lesson":
        return self._with(place, replace(self.classes[place], name=self._free(name, place)))

    def without_class(self, place: int) -> "Lesson":
        return self._with(place)

    def with_examples(self, name: str, examples: Sequence[Example]) -> "Lesson":
        """In the class of that name, which is added if it is new. A picture that it has already is left out."""
        if (place := self.find(name)) is None:
            return self.with_class(name).with_examples(name, examples)
        old = self.classes[place]
        unique: dict[bytes, Example] = {}
        for example in (*old.examples, *examples):
            unique.setdefault(example.embedding.tobytes(), example)
        return (
            self if len(unique) == len(old.examples) else self._with(place, replace(old, examples=(*unique.values(),)))
        )

    def without_examples(self, place: int, examples: Collection[Example]) -> "Lesson":
        old = self.classes[place]
        return self._with(place, replace(old, examples=tuple(each for each in old.examples if each not in examples)))

    def _with(self, place: int, *new: TaughtClass) -> "Lesson":
        return replace(self, classes=(*self.classes[:place], *new, *self.classes[place + 1 :]))

    def _free(self, name: str, own: int | None = None) -> str:
        if not tidied(name):
            raise OptionError("a class needs a name")
        if self.find(name) not in (None, own):
            raise OptionError(f"there is a class named {tidied(name)!r} already")
        return tidied(name)


def tidied(name: str) -> str:
    """macOS stores a folder's accents apart from their letters, and a name on Linux may be no valid text at all."""
    return " ".join(unicodedata.normalize("NFC", name).encode(errors="replace").decode().split())
