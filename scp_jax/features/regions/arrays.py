"""Region features as named arrays: an `ID.npz` for each image, or `ID_features` in HDF5."""

import functools
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scp_jax.datasets.image_files import file_stamp
from scp_jax.features.regions.entry import MAX_IMAGE_BYTES, RegionEntry, as_regions
from scp_jax.features.store import Regions
from scp_jax.runtime.errors import UserError

_FEATURES = "_features"


def read_npz(path: Path) -> Iterator[RegionEntry]:
    def load() -> Regions:
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_IMAGE_BYTES:
                    raise ValueError(f"it unpacks to over {MAX_IMAGE_BYTES >> 20} MiB")
            with np.load(path, allow_pickle=False) as arrays:
                return _from_arrays(arrays.get)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError):
            raise ValueError("it is cut off or damaged") from None

    yield RegionEntry(path.stem, str(path), file_stamp(path), load)


def read_hdf5(path: Path) -> Iterator[RegionEntry]:
    import h5py  # Captioning does without it.

    try:
        file, stamp = h5py.File(path), file_stamp(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read as HDF5 ({error}). Copy it again.") from None

    def load(key: str) -> Regions:
        try:
            return _from_arrays(lambda name: file.get(f"{key}_{name}"))
        except (OSError, AttributeError):
            raise ValueError("it is damaged, or is not an array") from None

    with file:
        for name in file:
            if (key := name.removesuffix(_FEATURES)) != name:
                yield RegionEntry(key, f"{path}, {name}", stamp, functools.partial(load, key))


def _from_arrays(get: Callable[[str], Any]) -> Regions:
    def first(*names: str) -> Any:
        return next((array for array in map(get, names) if array is not None), None)

    if (features := first("features", "feat", "x")) is None:
        raise ValueError("it has no array 'feat' or 'features'")
    labels = first("labels", "objects_id")
    if labels is None and (chances := first("cls_prob")) is not None:
        labels = np.asarray(chances)[..., 1:].argmax(axis=-1)  # The first is the background.
    width, height = first("width", "image_w", "img_w"), first("height", "image_h", "img_h")
    size = None if width is None or height is None else np.array([width, height], float)
    return as_regions(features, first("boxes", "bbox"), labels, size)
