"""Decodes images into upright RGB images."""

import contextlib
import io
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, TiffImagePlugin, TiffTags, UnidentifiedImageError

from scp_jax.datasets import bit_depth
from scp_jax.runtime.errors import UserError

# Phones take images of 200 million pixels, which is past Pillow's own limit.
MAX_PIXELS = Image.MAX_IMAGE_PIXELS = 250_000_000
_FORMATS = (
    "JPEG", "PNG", "WEBP", "HEIF", "AVIF", "BMP", "GIF", "TIFF", "JPEG2000", "PPM", "ICO", "QOI",
)  # fmt: skip
_HEADER_BYTES = 2**20
# By EXIF orientation. From 5 on, the image lies on its side.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM, 5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE, 8: Image.Transpose.ROTATE_90,
}  # fmt: skip
pillow_heif.register_heif_opener()

# Pillow warns of damaged camera data, and of sizes that are refused below anyway.
warnings.filterwarnings("ignore", module="PIL")


def decode_image(data: bytes, place: object) -> Image.Image:
    """The image upright and in RGB, with white behind whatever is transparent."""
    try:
        image = _open(data)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        return _upright_rgb(image)
    except Image.DecompressionBombError:
        raise UserError(
            f"{place} has more pixels than the limit of {MAX_PIXELS:,}. Scale it down."
        ) from None
    except UnidentifiedImageError:
        reason = (
            "it is not in a known format, such as JPEG, PNG or HEIC"
            if data
            else "the file is empty"
        )
    except Exception as error:  # Pillow's decoders raise all kinds on damaged bytes.
        reason = str(error)
    raise UserError(f"{place} cannot be read as an image ({reason}). Replace it or leave it out.")


def is_image(path: Path) -> bool:
    """Whether the file begins as an image does."""
    try:
        if not path.is_file():
            return False
        with _open(path):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's readers raise all kinds on other files.
        return False


def is_deep(source: bytes | Path) -> bool:
    """Whether an image's samples are scaled to 8 bits, from its header alone."""
    with contextlib.suppress(Exception), _open(source) as image:
        return bit_depth.is_deep(image)
    return False


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height that `decode_image` would give, from the header alone."""
    image = _open(data)
    size = image.size
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # Its size may be turned already.
        size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    return size[::-1] if _orientation(image) >= 5 else size


def upright(image: Image.Image, place: object) -> Image.Image:
    """Returns an upright RGB copy of an open image, as `decode_image` does of bytes."""
    try:
        if not 0 < image.width * image.height <= MAX_PIXELS:
            raise ValueError(f"it must have from 1 to {MAX_PIXELS:,} pixels")
        copy = _upright_rgb(image).copy()
        copy.info = {}  # Or its orientation would be applied again.
        return copy
    except (OSError, ValueError) as error:  # Pillow reads an opened file only now.
        raise UserError(f"{place} cannot be read ({error}). Replace it or leave it out.") from None


def from_array(array: np.ndarray) -> Image.Image:
    pixels = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise UserError(
            f"An array of shape {array.shape} is not an image. Give height, width and perhaps "
            "3 or 4 channels; for a batch, give list(array)."
        )
    if pixels.dtype.kind not in "biuf" or not np.isfinite(pixels).any():
        raise UserError(f"An array of {array.dtype} holds no real numbers. Give pixel values.")
    if pixels.ndim == 3 and pixels.dtype.kind == "f" and pixels.min() < 0:
        raise UserError(
            f"An array of {array.dtype} has colours from {array.min()} to {array.max()}. Give "
            "them without normalising them."
        )
    return bit_depth.from_samples(pixels)


def _open(source: bytes | Path) -> Image.Image:
    """Opens an image, also one whose camera data makes Pillow's reader give up."""
    with contextlib.suppress(Exception):
        file = source if isinstance(source, Path) else io.BytesIO(source)
        return Image.open(file, formats=_FORMATS)
    if isinstance(source, Path):
        with source.open("rb") as start:
            source = start.read(_HEADER_BYTES)
    # Under other names, the readers of JPEG and AVIF pass over those parts.
    hidden = source.replace(b"Exif", b"skip", 1).replace(b"MPF\0", b"skip", 1)
    if source.startswith(b"\x89PNG") and (at := source.find(b"eXIf")) > 0:
        hidden = source[: at - 4] + source[at + 8 + int.from_bytes(source[at - 4 : at]) :]
    image = Image.open(io.BytesIO(hidden), formats=_FORMATS)
    if image.format == "JPEG" and (at := source.find(b"Exif\0\0")) > 0:
        image.info["exif"] = source[at : at + 2**16]  # Its orientation may still be good.
    return image


def _orientation(image: Image.Image) -> int:
    with contextlib.suppress(Exception):  # Damaged camera data raises all kinds.
        image.getexif()  # What it read before a fault is kept for the next call.
    with contextlib.suppress(Exception):
        if (orientation := image.getexif()[ExifTags.Base.Orientation]) in _TURNS:
            return int(orientation)
    return 1


def _upright_rgb(source: Image.Image) -> Image.Image:
    if isinstance(source, TiffImagePlugin.TiffImageFile) and source.tile:
        # Pillow turns a TIFF as it loads it, and would trip over the rest of its camera data.
        _orientation(source)
        source.info["xmp"] = b""
        for tag in TiffTags.TAGS_V2_GROUPS.keys() & source.getexif():
            del source.getexif()[tag]
    image = bit_depth.load_8_bits(source)
    if (orientation := _orientation(source)) in _TURNS:
        image = image.transpose(_TURNS[orientation])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
