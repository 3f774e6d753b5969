"""An example for a lesson, from a picture that the backbone has seen."""

import math

import numpy as np

from engine.teaching.lesson import Example
from engine.tensor import Array, Box

THUMBNAIL = 96


def example_of(embedding: Array, take: int, pixels: Array, crop: Box) -> Example:
    from PIL import Image

    seen = pixels[int(crop.top) : math.ceil(crop.bottom), int(crop.left) : math.ceil(crop.right)]
    step = max(max(seen.shape[:2]) // (2 * THUMBNAIL), 1)  # A frame must not wait for a thumbnail.
    thumbnail = Image.fromarray(seen[::step, ::step])
    thumbnail.thumbnail((THUMBNAIL, THUMBNAIL))
    return Example(embedding, take, np.asarray(thumbnail))
