"""Pictures come out in sRGB, whatever they state."""

import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from engine import load_picture
from engine.colour import ColourSpace
from tests.checkpoints import blotches
from tests.colour_spaces import BT2020, DISPLAY_P3, HLG, PQ, SRGB_CURVE, encoded, icc_profile, linear

PHOTO = (blotches(64, 96) * 0.7 + 40).astype(np.uint8)
SPACES = [(BT2020, PQ), (BT2020, HLG), (DISPLAY_P3, SRGB_CURVE), (DISPLAY_P3, PQ)]
LOSSLESS = {"quality": 100, "subsampling": "4:4:4"}

pillow_heif.register_heif_opener()


def gap(path, expected=PHOTO):
    return np.abs(load_picture(path).astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif", "heic"])
def test_an_icc_profile_is_applied(tmp_path, suffix):
    stored, exact = (
        encoded(PHOTO, "ProPhoto", 1.8),
        {"heic": {"chroma": 444, "quality": 100}, "webp": {"lossless": True}},
    )
    options = exact.get(suffix, LOSSLESS if suffix in ("jpg", "avif") else {})
    Image.fromarray(stored).save(path := tmp_path / f"a.{suffix}", icc_profile=icc_profile(), **options)
    assert gap(path) < 2 and np.abs(stored.astype(int) - PHOTO).mean() > 15


def test_a_profile_is_applied_before_transparency_goes_on_white(tmp_path):
    image = Image.fromarray(encoded(PHOTO, "ProPhoto", 1.8)).convert("RGBA")
    image.putalpha(51)
    image.save(tmp_path / "a.png", icc_profile=icc_profile())
    assert gap(tmp_path / "a.png", PHOTO * 0.2 + 204) < 0.5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_grey_profile_is_applied(tmp_path, dtype):
    stored = np.rint(linear(PHOTO[..., 0]) ** (1 / 1.8) * np.iinfo(dtype).max).astype(dtype)
    Image.fromarray(stored).save(tmp_path / "a.png", icc_profile=icc_profile(space=b"GRAY"))
    assert gap(tmp_path / "a.png", PHOTO[..., :1]) < 0.7


@pytest.mark.parametrize(
    "profile",
    [None, ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged", icc_profile(space=b"GRAY")],
    ids=["none", "srgb", "damaged", "of another kind"],
)
def test_srgb_and_unstated_pixels_stay_exact(tmp_path, profile):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_array_equal(load_picture(tmp_path / "a.png"), noise)


@pytest.mark.parametrize(("primaries", "transfer"), SPACES)
@pytest.mark.parametrize("suffix", ["heic", "avif", "png"])
def test_code_points_are_applied(tmp_path, suffix, primaries, transfer):
    image, path = Image.fromarray(encoded(PHOTO, primaries, transfer)), tmp_path / f"a.{suffix}"
    if suffix == "heic":
        image.save(path, quality=100, chroma=444, color_primaries=primaries, transfer_characteristics=transfer)
    elif suffix == "avif":
        image.save(path, **LOSSLESS)
        before, _, after = path.read_bytes().partition(b"colrnclx")
        path.write_bytes(before + b"colrnclx" + struct.pack(">2H", primaries, transfer) + after[4:])
    else:
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        image.save(path, pnginfo=chunks)
    # In 8 bits of PQ, one code is several levels of sRGB, and YCbCr rounds once more.
    assert gap(path) < (2 if suffix == "png" else 4)


def test_hdr_highlights_are_compressed_and_keep_their_order():
    greys = np.arange(256, dtype=np.uint8)[None, :, None].repeat(4, 2)
    shown = ColourSpace(BT2020, PQ).to_srgb(greys)[0, :, 0].astype(int)
    assert (np.diff(shown) >= 0).all() and (shown[0], shown[-1]) == (0, 255) and 245 < shown[148] < shown[153]


@pytest.mark.parametrize("turned", [False, True])
def test_an_avifs_crop_box_is_applied_before_its_turn(tmp_path, turned):
    (exif := Image.Exif())[274] = 6 if turned else 1
    Image.fromarray(PHOTO).save(path := tmp_path / "a.avif", exif=exif, icc_profile=b"x" * 28, **LOSSLESS)
    # The box of a 28-byte profile is just as long as a crop box, so no offset in the file moves.
    clap = b"clap" + struct.pack(">4IiIiI", 48, 1, 32, 1, -8, 1, 16, 1)
    data = path.read_bytes().replace(b"colrprof" + b"x" * 28, clap)
    start = data.index(b"ipma") + 14
    links = bytes(link | 0x80 for link in data[start + 1 : start + 1 + data[start]])
    properties = data[data.index(b"ipco") : data.index(b"ipma")]
    names = sorted(
        (name for name in (b"ispe", b"pixi", b"av1C", b"clap", b"colr", b"irot") if name in properties),
        key=properties.index,
    )
    links = bytes(link if names[(link & 0x7F) - 1] in (b"av1C", b"clap", b"irot") else link & 0x7F for link in links)
    path.write_bytes(data[: start + 1] + links + data[start + 1 + len(links) :])
    assert gap(path, np.rot90(PHOTO[32:, 16:64], -1 if turned else 0)) < 1.5
