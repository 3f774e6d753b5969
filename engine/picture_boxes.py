"""What a picture file states and Pillow does not pass on: colour code points, and an AVIF's crop box."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from engine.colour import ColourSpace

if TYPE_CHECKING:
    from PIL.Image import Image

Edges = tuple[int, int, int, int]
"""Left, top, right and bottom."""


class Stated(NamedTuple):
    colour_space: ColourSpace = ColourSpace()
    crop: Edges | None = None
    """In the stored pixels, before any turn."""


def stated_by(image: "Image", file: BinaryIO) -> Stated:
    if nclx := image.info.get("nclx_profile"):  # HEIC, whose decoder crops by itself.
        return Stated(ColourSpace(nclx["color_primaries"], nclx["transfer_characteristics"]))
    file.seek(0)
    with suppress(struct.error, KeyError, IndexError, ZeroDivisionError):
        if image.format == "AVIF":
            return _avif(memoryview(file.read()), *image.size)
        if image.format == "PNG":
            return _png(file)
    return Stated()


def _png(file: BinaryIO) -> Stated:
    file.seek(8)
    while True:
        length, name = struct.unpack(">I4s", file.read(8))
        if name == b"cICP":
            return Stated(ColourSpace(*struct.unpack("2B", file.read(2))))
        if name == b"IDAT":
            return Stated()
        file.seek(length + 4, 1)


def _avif(content: memoryview, width: int, height: int) -> Stated:
    stated = Stated()
    for name, body in _primary_properties(content):
        if name == b"colr" and bytes(body[:4]) == b"nclx":
            stated = stated._replace(colour_space=ColourSpace(*struct.unpack_from(">2H", body, 4)))
        elif name == b"clap":
            stated = stated._replace(crop=_clean_aperture(body, width, height))
    return stated


def _clean_aperture(body: memoryview, width: int, height: int) -> Edges | None:
    """From four fractions: its width and height, and how far its centre lies from the picture's."""
    numbers = struct.unpack_from(">4IiIiI", body)
    wide, high, across, down = (numbers[i] / numbers[i + 1] for i in range(0, 8, 2))
    left, top = round((width - wide) / 2 + across), round((height - high) / 2 + down)
    right, bottom = left + round(wide), top + round(high)
    return (left, top, right, bottom) if 0 <= left < right <= width and 0 <= top < bottom <= height else None


def _primary_properties(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Those of the main picture, and not of a thumbnail, an alpha plane or a gain map (ISO/IEC 23008-12)."""
    meta = dict(_boxes(dict(_boxes(content))[b"meta"][4:]))
    primary = int.from_bytes(meta[b"pitm"][4:])
    groups = dict(_boxes(meta[b"iprp"]))
    properties, links = list(_boxes(groups[b"ipco"])), groups[b"ipma"]
    item_bytes, link_bytes, place = 4 if links[0] else 2, 2 if links[3] & 1 else 1, 8
    while place < len(links):
        item, count = int.from_bytes(links[place : place + item_bytes]), links[place + item_bytes]
        place += item_bytes + 1
        for start in range(place, place + count * link_bytes, link_bytes) if item == primary else ():
            # The top bit says only whether the property is essential. Numbers count from 1.
            if number := int.from_bytes(links[start : start + link_bytes]) % 2 ** (8 * link_bytes - 1):
                yield properties[number - 1]
        place += count * link_bytes


def _boxes(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(content) >= 8:
        (size, name), header = struct.unpack_from(">I4s", content), 8
        if size == 1:
            (size,), header = struct.unpack_from(">Q", content, 8), 16
        size = max(size or len(content), header)
        yield name, content[header:size]
        content = content[size:]
