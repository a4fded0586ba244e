import io
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from scp_jax.datasets.images import decode_image, is_image, upright, upright_size
from scp_jax.runtime.errors import UserError
from scp_jax.vision.tower import Preprocessing

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.*")
ORANGE = Image.new("RGB", (16, 16), (255, 102, 0))


def saved(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        *((saved(ORANGE, kind), (255, 102, 0)) for kind in ("JPEG", "PNG", "WEBP", "AVIF")),
        (saved(ORANGE.convert("P"), "PNG"), (255, 102, 0)),
        (saved(ORANGE.convert("CMYK"), "JPEG"), (255, 102, 0)),
        (saved(Image.new("L", (9, 9), 70), "JPEG"), (70, 70, 70)),
        (saved(Image.new("1", (9, 9), 1), "PNG"), (255, 255, 255)),
        (saved(Image.new("I;16", (9, 9), 70 * 257), "PNG"), (70, 70, 70)),
        (saved(Image.new("RGBA", (9, 9), (0, 0, 255, 128)), "PNG"), (127, 127, 255)),
        (saved(Image.new("LA", (9, 9), (0, 0)), "PNG"), (255, 255, 255)),
        (saved(Image.new("P", (9, 9), 0), "PNG", transparency=0), (255, 255, 255)),
    ],
    ids=[
        "jpeg",
        "png",
        "webp",
        "avif",
        "palette",
        "cmyk",
        "grey",
        "bilevel",
        "16-bit",
        "alpha",
        "grey-alpha",
        "clear-palette",
    ],
)
def test_every_kind_of_image_keeps_its_colour(data, colour):
    np.testing.assert_allclose(Preprocessing(4).pixels(data, "x")[2, 2], colour, atol=3)


MARKED = Image.new("RGB", (32, 64))
MARKED.paste("white", (0, 0, 16, 16))
ON_ITS_SIDE = MARKED.rotate(90, expand=True)


def assert_marked(data):
    opened = upright(Image.open(io.BytesIO(data)), "x")
    for found in decode_image(data, "x"), opened, upright(opened, "x"):
        assert found.size == upright_size(data) == MARKED.size
        assert np.abs(np.asarray(found) - np.asarray(MARKED, float)).mean() < 3


def exif_of(*tags):
    """Little-endian EXIF data of (tag, type, count, value) entries."""
    entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "TIFF lzw"])
def test_every_orientation_is_turned_upright(kind):
    kind, _, packed = kind.partition(" ")
    turns = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_90 TRANSVERSE ROTATE_270"
    for orientation, turn in enumerate(turns.split(), start=2):
        stored, exif = MARKED.transpose(Image.Transpose[turn]), exif_of((274, 3, 1, orientation))
        assert_marked(saved(stored, kind, exif=exif, compression=packed and "tiff_lzw"))


def test_an_orientation_in_xmp_counts():
    xmp = b'<x tiff:Orientation="6"/>'
    assert_marked(saved(ON_ITS_SIDE, "JPEG", xmp=xmp))
    assert_marked(saved(ON_ITS_SIDE, "TIFF", tiffinfo={700: xmp}))


@pytest.mark.parametrize("tag", [271, 282, 296, 700, 34665, 34853, 40965])
def test_a_tag_of_any_wrong_type_leaves_the_image_and_its_orientation(tag, tmp_path):
    tiff = saved(ON_ITS_SIDE, "TIFF", tiffinfo={274: 6, 65000: 1})
    for kind in range(1, 14):
        for count, value in (1, 0), (1, 8), (2, 0x4141), (1, 2**32 - 1):
            entry = tag, kind, count, value
            exif = exif_of((274, 3, 1, 6), (296, 3, 1, 2), entry)
            files = [saved(ON_ITS_SIDE, name, exif=exif) for name in ("JPEG", "PNG", "WEBP")]
            if tag > 296:
                last = struct.pack("<HHII", 65000, 3, 1, 1)
                files.append(tiff.replace(last, struct.pack("<HHII", *entry)))
            for data in files:
                assert decode_image(data, "x").size == upright_size(data) == MARKED.size
            (tmp_path / "scan.001").write_bytes(files[0])
            assert is_image(tmp_path / "scan.001")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("junk", [b"nonsense", b"II*\0\xff\xff\xff\x7f", b"II*\0\x08\0\0\0\xff"])
def test_unreadable_exif_is_ignored(kind, junk):
    exif = exif_of((271, 2, 2, 65))
    data = saved(MARKED, kind, exif=exif)
    at = re.search(rb"(II\*\0\x08|MM\0\*)", data).start()
    broken = data[:at] + junk + data[at + len(junk) :]
    assert decode_image(broken, "x").size == upright_size(broken) == MARKED.size


def test_unreadable_exif_in_a_pngs_text_is_ignored():
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", "\nexif\n4\nnot hexadecimal")
    assert_marked(saved(MARKED, "PNG", pnginfo=text))


@pytest.mark.parametrize("size", [(640, 427), (333, 500), (30, 900), (64, 64)])
def test_cropping_equals_resizing_the_short_side_and_then_cutting(size):
    noise = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    image = Image.fromarray(noise)
    width, height = (int(64 * side / min(size)) for side in size)
    left, top = round((width - 64) / 2), round((height - 64) / 2)
    expected = image.resize((width, height), Image.BICUBIC).crop((left, top, left + 64, top + 64))
    found = Preprocessing(64, crop=True).pixels(saved(image, "PNG"), "x")
    assert (found == np.asarray(expected)).all()


def test_a_thin_strip_is_cropped_at_its_centre():
    strip = Image.new("L", (2_000_000, 1))
    strip.paste(200, (999_990, 0, 1_000_010, 1))
    assert (Preprocessing(448, crop=True).pixels(saved(strip, "PNG"), "x") == 200).all()


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(saved(ORANGE, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UserError, match="more pixels than the limit"):
        decode_image(bytes(data), "x")


@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.floats(0, 0.6))
def test_a_cut_off_image_is_named(kind, share):
    data = saved(Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 50), kind)
    with pytest.raises(UserError, match="my picture cannot be read"):
        decode_image(data[: int(share * len(data))], "my picture")


def test_a_phones_heic_is_turned_upright_once():
    data = Path(__file__).with_name("on_its_side.heic").read_bytes()
    image = decode_image(data, "a.heic")
    assert image.size == upright_size(data) == (32, 64)
    colours = [image.getpixel((16, y)) for y in (8, 56)]
    np.testing.assert_allclose(colours, [(0, 0, 255), (255, 102, 0)], atol=6)


def test_heic_is_read_by_the_decoder_that_still_gets_security_fixes():
    with Image.open(Path(__file__).with_name("on_its_side.heic")) as image:
        assert type(image).__module__.startswith("pillow_heif.")
