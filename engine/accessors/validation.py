"""Accuracy over a list of pictures and their classes."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from engine.accessors.inputs import PictureWriter
from engine.accessors.outputs import best, class_scores
from engine.accessors.picture_lists import Example, in_range, read_list
from engine.accessors.preprocessors import Preprocessor
from engine.errors import InputError
from engine.labels import Classes, Labels
from engine.pictures import load_pictures
from engine.tensor import Accessor, Array, Tensor


class ValidationInputAccessor(Accessor):
    """Gives each listed picture in turn, decoding ahead. Names are within `folder`, else beside the list.

    With `examples`, no list is read, and `file` only says where they came from.
    """

    def __init__(
        self,
        file: str | Path,
        folder: str | Path | None = None,
        preprocessor: Preprocessor | None = None,
        bgr: bool | None = None,
        start: int = 0,
        end: int | None = None,
        *,
        crop: float = 1.0,
        examples: Sequence[Example] | None = None,
    ) -> None:
        self.file = file
        self.examples = read_list(file, start, end) if examples is None else in_range(examples, file, start, end)
        self.folder = Path(file).parent if folder is None else Path(folder)
        if not self.folder.is_dir():
            raise InputError(f"{self.folder}: there is no such folder of pictures")
        self._writer = PictureWriter(bgr, preprocessor, crop)
        self.reset()

    def reset(self) -> None:
        self.current = self.examples[0]
        self.unreadable: list[tuple[Example, InputError]] = []
        """The entries that were passed over, and why."""
        self._pictures: Iterator[Array] | None = None

    def pictures(self) -> Generator[Array, None, None]:
        """Each readable picture. `current` is its entry."""
        with closing(load_pictures(self._path(example.name) for example in self.examples)) as loaded:
            for example in self.examples:
                self.current, picture = example, next(loaded)
                if isinstance(picture, InputError):
                    self.unreadable.append((example, picture))
                else:
                    yield picture
                del picture  # Frees a large picture before the next is decoded.

    def access(self, tensor: Tensor) -> bool:
        self._pictures = self._pictures or self.pictures()
        picture = next(self._pictures, None)
        if picture is not None:
            self._writer.write(picture, tensor)
        return picture is not None

    def place(self, line: int) -> str:
        """For a message about an entry."""
        return f"{self.file}, line {line}" if line else str(self.file)

    def _path(self, name: str) -> Path:
        path = self.folder / name
        # A list made on Windows.
        return self.folder / name.replace("\\", "/") if "\\" in name and not path.exists() else path


class ValidationOutputAccessor(Accessor):
    """Counts how often the class of `source`'s current picture is the best, and among the best five.

    `labels` names the classes, for a list that has names. `offset` is added to each class number of the list. Left
    out, it is 0, or 1 where the network has a background class at 0 and the list evidently does not count it.
    """

    def __init__(
        self, source: ValidationInputAccessor, labels: Labels | None = None, offset: int | None = None
    ) -> None:
        self.source = source
        self._labels, self._given_offset = labels, offset
        self._indices: dict[int | str, int] = {}
        self._offsets = [offset or 0]
        """The label offsets that are tried. The first is the default."""
        self._background = False
        self.reset()

    def reset(self) -> None:
        self.images = 0
        self._top5: Counter[int] = Counter()
        self._hits: dict[int, list[int]] = defaultdict(list)
        """For each offset, the classes of the pictures whose top-1 is right with that offset."""

    @property
    def offset(self) -> int:
        """What was added to the list's class numbers."""
        if self._background and self._offsets[0] == 0 and 1 in self._offsets and self._explains(1):
            return 1
        return self._offsets[0]

    @property
    def top1(self) -> int:
        return len(self._hits[self.offset])

    @property
    def top5(self) -> int:
        return self._top5[self.offset]

    @property
    def shift(self) -> tuple[int, int] | None:
        """Another offset that would explain the results, and its top-1 count. The counts then mean nothing."""
        others = [offset for offset in self._offsets if offset != self.offset and self._explains(offset)]
        return (others[0], len(self._hits[others[0]])) if others and self.offset == self._offsets[0] else None

    def prepare(self, classes: Classes) -> None:
        """Find each of the list's classes among the network's. One that it does not have is an `InputError`."""
        examples, count = self.source.examples, len(classes.names)
        numbers = {example.label for example in examples if isinstance(example.label, int)}
        # A list that mixes names and numbers, or has numbers past the last class, may mean classes named "7" or "30".
        mixed = any(isinstance(example.label, str) for example in examples)
        named = classes.names != [str(index) for index in range(count)]
        as_names = named and (mixed or max(numbers) >= count) and all(classes.find(str(n)) for n in numbers)
        self._indices = {}
        for line, _, label in examples:
            if label not in self._indices:
                by_name = isinstance(label, str) or as_names
                self._indices[label] = self._find(classes, str(label), line) if by_name else int(label)
        self._offsets, self._background = [0], classes.has_background
        if mixed or as_names:
            self._require_classes(count, "")
        elif self._given_offset is not None:
            self._offsets = [self._given_offset]
            self._require_classes(count, "")
        else:
            from_one = min(numbers) >= 1 and max(numbers) == count
            self._require_classes(
                count, ": the list seems to count from 1, so give --label-offset -1" if from_one else ""
            )
            self._offsets += [by for by in (1, -1) if min(numbers) + by >= 0 and max(numbers) + by < count]
            if count == 1001 and min(numbers) == 0 and 1 in self._offsets:  # No photo is of the background.
                self._offsets = [1, 0]

    def class_of(self, example: Example) -> int:
        """The network's class for an entry, by the offset that holds so far."""
        return self._indices[example.label] + self.offset

    def count(self, classes: Sequence[int]) -> None:
        """Score the best classes for the current picture, best first."""
        label = self._indices[self.source.current.label]
        self.images += 1
        for offset in self._offsets:
            if label + offset in classes[:1]:
                self._hits[offset].append(label)
            if label + offset in classes[:5]:
                self._top5[offset] += 1

    def access(self, tensor: Tensor) -> bool:
        scores = class_scores(tensor)[0]
        if not self.images:
            self.prepare(Classes.of(self._labels, len(scores)))
        self.count([index for index, score in best(scores, 5) if score == score])
        return True

    def _explains(self, offset: int) -> bool:
        """Whether that offset gets far more right than the default, and not only for one class."""
        hits, plain = self._hits[offset], self._hits[self._offsets[0]]
        varied = len(set(hits)) > 1 or (self._background and offset == 1)
        return varied and len(hits) > 2 * len(plain) and 4 * len(hits) >= self.images

    def _find(self, classes: Classes, word: str, line: int) -> int:
        found = classes.find(word)
        if len(found) == 1:
            return found[0]
        where = self.source.place(line)
        if found:
            raise InputError(f"{where}: {word!r} may be class {' or '.join(map(str, found))}: write its number")
        from difflib import get_close_matches

        close = "".join(f" Is it {name!r}?" for name in get_close_matches(word, classes.names, 1))
        raise InputError(f"{where}: the network has no class {word[:80]!r}.{close} --labels names its classes")

    def _require_classes(self, count: int, advice: str) -> None:
        for line, _, label in self.source.examples:
            if not 0 <= (index := self._indices[label] + self._offsets[0]) < count:
                raise InputError(f"{self.source.place(line)}: class {index} is not from 0 to {count - 1}{advice}")
