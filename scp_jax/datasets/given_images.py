"""The images that a user gives to be captioned: paths, or objects in a program's memory."""

import itertools
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scp_jax.datasets.annotations.folders import SHARDS, shards_in
from scp_jax.datasets.annotations.read import read_stored_images
from scp_jax.datasets.dataset import Reading, described
from scp_jax.datasets.image_files import MAX_IMAGE_BYTES, EncodedImage, ImageFile, images_below
from scp_jax.datasets.images import decode_image, from_array, upright
from scp_jax.runtime.errors import UserError, some_of
from scp_jax.runtime.files import check_size

log = logging.getLogger(__name__)

# One PIL image may be listed twice, and reads its file when first used.
_READING = threading.Lock()


@dataclass(frozen=True)
class InMemory:
    name: str
    content: Any  # An image file's bytes, a PIL image or an array.

    def __str__(self) -> str:
        return self.name


GivenImage = EncodedImage | InMemory


def in_memory(given: Any, name: str) -> InMemory:
    """An open file is read now, for its owner may close it before the next image comes."""
    if not hasattr(given, "read"):
        return InMemory(name, given)
    name = own if isinstance(own := getattr(given, "name", None), str) else name
    try:
        return InMemory(name, given.read(MAX_IMAGE_BYTES + 1))
    except (OSError, ValueError) as error:
        return InMemory(name, UserError(f'{name} cannot be read ({error}). Open it with "rb".'))


def decoded(image: GivenImage) -> Image.Image:
    match content := image.content if isinstance(image, InMemory) else image.read():
        case bytes() | bytearray() | memoryview():
            check_size(image, len(content), MAX_IMAGE_BYTES, "Save it smaller.")
            return decode_image(bytes(content), image)
        case Image.Image():
            with _READING:
                return upright(content, image)
        case np.ndarray():
            return upright(from_array(content), image)
        case UserError():
            raise content
    raise UserError(
        f"{image} is of type {type(content).__name__}. Give a path, bytes, a file that is open "
        'with "rb", a PIL image or a NumPy array.'
    )


def holds_several(path: Path) -> bool:
    return os.path.isdir(path) or path.suffix.lower() in SHARDS


def find_images(
    paths: Iterable[Path], column: str = ""
) -> tuple[list[str], dict[str, EncodedImage]]:
    """Returns every image's name, and the images that lie inside Parquet and tar files."""
    names: list[str] = []
    stored: dict[str, EncodedImage] = {}
    readings: list[Reading] = []
    for file in (file for given in paths for file in _files(given)):
        if file.suffix.lower() in SHARDS:
            inside = read_stored_images(file, column)
            images = {f"{file}/{name}": image for name, image in inside.stored.items()}
            names += images
            stored |= images
            readings += inside.readings
        else:
            names.append(str(file))
    for sentence in described(readings):
        log.info("%s", sentence)
    return names, stored


def named(
    names: Iterable[str], stored: Mapping[str, EncodedImage]
) -> Iterator[tuple[str, EncodedImage]]:
    return ((name, stored.get(name) or ImageFile(Path(name))) for name in names)


def _files(given: Path) -> Iterator[Path]:
    found = images_below(given) if os.path.isdir(given) else iter([given])
    shards = shards_in(given) if os.path.isdir(given) else []
    if (first := next(found, None)) is None and not shards:
        raise UserError(f"{given} holds no images. Give a folder with JPEG, PNG or HEIC files.")
    if first and shards:
        log.warning("Left out %s. To caption the images inside, name them.", some_of(shards))
    yield from itertools.chain([first], found) if first else shards
