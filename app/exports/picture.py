"""A picture with the answer drawn on it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from app import colours
from app.exports.destination import SOFTWARE, SOFTWARE_TAG, Inputs, exporting
from engine.accessors import Prediction
from engine.profile import RunProfile
from engine.tensor import Array, Box

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
SHORTEST, LONGEST = 640, 4096
"""The long side is brought within these, so that the text can be read and a huge photo stays cheap."""

_PANEL = (14, 16, 22, 200)
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def write_picture(
    path: str | Path,
    picture: Array,
    top: Sequence[Prediction],
    *,
    caption: str = "",
    crop: Box | None = None,
    profile: RunProfile | None = None,
    heat: Array | None = None,
    meaningless: bool = False,
    inputs: Inputs = (),
) -> None:
    """The RGB picture with its top five, the crop, a heat map over the crop, and a strip of node times."""
    with exporting(path, PICTURE_SUFFIXES, inputs) as temporary:
        image, scale = _canvas(picture)
        draw, unit = ImageDraw.Draw(image, "RGBA"), max(image.size) / 56
        if crop is not None:
            left, upper, right, lower = (round(edge * scale) for edge in crop)
            if heat is not None:
                size = max(right - left, 1), max(lower - upper, 1)
                layer = Image.fromarray(colours.heat_layer(heat)).resize(size, Image.Resampling.BILINEAR)
                image.paste(layer, (left, upper), layer)
            draw.rectangle((left, upper, right, lower), outline=(255, 255, 255, 170), width=round(unit / 10))
        _draw_top(draw, unit, top, "Meaningless: a Dummy is in place" if meaningless else caption)
        if profile is not None:
            _draw_strip(draw, unit, image.size, profile)
        exif = Image.Exif()
        exif[SOFTWARE_TAG] = SOFTWARE
        image.save(temporary, Image.registered_extensions()[Path(path).suffix.lower() or ".png"], quality=92, exif=exif)


def _canvas(picture: Array) -> tuple[Image.Image, float]:
    """The scaled picture, on black where it is too narrow for the panels, and the scale."""
    image = Image.fromarray(np.ascontiguousarray(picture))
    long = min(max(*image.size, SHORTEST), LONGEST)
    scale = long / max(image.size)
    width, height = (max(round(side * scale), 1) for side in image.size)
    image = image.resize((width, height), reducing_gap=3)
    return image.crop((0, 0, max(width, long * 2 // 5), max(height, long * 2 // 5))), scale


@cache
def _font(size: int) -> Font:
    """Pillow's own font has only Latin letters, so each system's usual one is tried first."""
    for name in ("DejaVuSans.ttf", "segoeui.ttf", "Arial Unicode.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _fitted(text: str, font: Font, width: float) -> str:
    text = " ".join(text.encode(errors="replace").decode().split())[:200]
    while len(text) > 1 and font.getlength(text) > width:
        text = text[:-2] + "…"
    return text


def _draw_top(draw: ImageDraw.ImageDraw, unit: float, top: Sequence[Prediction], caption: str) -> None:
    left, right, y = 2 * unit, 20 * unit, 1.8 * unit
    font, small = _font(round(unit * 1.1)), _font(round(unit * 0.85))
    draw.rounded_rectangle(
        (unit, unit, right + unit, y + (len(top) * 2.3 + 1.6 * bool(caption)) * unit), unit / 2, _PANEL
    )
    if caption:
        draw.text((left, y), _fitted(caption, small, right - left), "#c3c9d4", small)
        y += 1.6 * unit
    for prediction in top:
        draw.text((left, y), _fitted(prediction.label, font, 13.5 * unit), "white", font)
        draw.text((right, y), f"{prediction.score:.1%}", "white", font, "ra")
        end = left + (right - left) * float(np.nan_to_num(prediction.score).clip(0, 1))
        draw.rectangle((left, y + 1.5 * unit, right, y + 1.7 * unit), (255, 255, 255, 45))
        draw.rectangle((left, y + 1.5 * unit, end, y + 1.7 * unit), colours.ACCENT)
        y += 2.3 * unit


def _draw_strip(draw: ImageDraw.ImageDraw, unit: float, size: tuple[int, int], profile: RunProfile) -> None:
    left, right, bottom, font = 2 * unit, size[0] - 2 * unit, size[1] - unit, _font(round(unit * 0.9))
    slowest = max(profile, key=lambda node: node.ms)
    text = f"{profile.total_ms:.2f} ms · slowest: {slowest.name}, {slowest.ms:.2f} ms"
    draw.rounded_rectangle((unit, bottom - 3.6 * unit, right + unit, bottom), unit / 2, _PANEL)
    draw.text((left, bottom - 3.1 * unit), _fitted(text, font, right - left), "white", font)
    x, scale = left, (right - left) / max(profile.total_ms, float(profile.ms.sum()))
    for node in profile:
        end = x + max(node.ms, 0) * scale
        draw.rectangle((x, bottom - 1.6 * unit, max(end - 2, x), bottom - 0.7 * unit), colours.of_type(node.type))
        x = end
