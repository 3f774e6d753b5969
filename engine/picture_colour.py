"""A picture's colours into sRGB, by its ICC profile or its code points."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from engine.colour import HLG, PQ, ColourSpace

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageCms import ImageCmsTransform

Converter = Callable[["Image"], "Image"]
"""Gives RGB."""

_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
"""By a profile's colour space."""
_SRGB_WITHIN = 0.5
"""The mean difference in levels up to which a profile counts as sRGB. sRGB profiles differ by rounding."""


def srgb_converter(image: "Image", space: ColourSpace) -> Converter | None:
    """None for a picture that is in sRGB already, or does not say. As in browsers, an unusable profile is ignored."""
    profile = image.info.get("icc_profile")
    if isinstance(profile, bytes) and profile and space.transfer not in (PQ, HLG):
        transform = _transform(profile)
        if transform is None or transform.input_mode not in _modes_for(image):
            return None
        return lambda strip: transform.apply(strip.convert(transform.input_mode))
    return None if space.is_srgb else partial(_by_code_points, space)


def _modes_for(image: "Image") -> tuple[str, ...]:
    if image.mode in ("CMYK", "LAB"):
        return (image.mode,)
    return ("RGB",) if image.mode.startswith(("RGB", "P", "YCbCr")) else ("L", "RGB")


def _by_code_points(space: ColourSpace, strip: "Image") -> "Image":
    from PIL import Image

    return Image.fromarray(space.to_srgb(np.asarray(strip.convert("RGBA")))).convert("RGB")


@lru_cache(16)
def _transform(profile: bytes) -> "ImageCmsTransform | None":
    """None if it changes nothing on a lattice of test colours."""
    from PIL import Image, ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES[source.profile.xcolor_space]
        # Threads share it, so it must not remember its last pixel.
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (ImageCms.PyCMSError, OSError, KeyError, ValueError):
        return None
    if mode == "CMYK":
        return transform
    levels = np.array([0, 8, 24, 64, 112, 160, 208, 255], np.uint8)
    probe = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return None if np.abs(change).mean() < _SRGB_WITHIN else transform
