"""The offline job that fills a feature store."""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from scp_jax.data.images import upright
from scp_jax.data.pictures import Picture, PictureFile
from scp_jax.data.store import SHARD_PICTURES, Entry, FeatureStore, Record
from scp_jax.runtime import stopping
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetch import chunks, prefetch
from scp_jax.runtime.progress import progress_bar
from scp_jax.runtime.shards import WHOLE, Shard
from scp_jax.vision.extractors import Extractor
from scp_jax.vision.preprocessing import Preprocessing


class Loaded(NamedTuple):
    fingerprint: str
    stamp: str
    pixels: np.ndarray


def load(picture: Picture, extractor: Extractor) -> Loaded | UserError:
    try:
        stamp, data = picture.stamp(), picture.read()
        return Loaded(
            _fingerprint(data), stamp or "", extractor.preprocessing.pixels(data, picture)
        )
    except UserError as error:
        return error.with_traceback(None)


def load_pixels(
    names: Iterable[str],
    pictures: Iterable[Path | Image.Image],
    preprocessing: Preprocessing,
    ahead: int,
) -> Iterator[UInt8[np.ndarray, "size size 3"] | UserError]:
    """Of pictures that go to no store."""
    reading = threading.Lock()  # One image may be listed twice, and reads its file when first used.

    def pixels(named: tuple[str, Path | Image.Image]) -> np.ndarray | UserError:
        name, picture = named
        try:
            if isinstance(picture, Path):
                return preprocessing.pixels(PictureFile(picture).read(), name)
            with reading:
                image = upright(picture, name)
            return preprocessing.fit(image)
        except UserError as error:
            return error.with_traceback(None)

    return prefetch(pixels, zip(names, pictures, strict=True), ahead)


def extract(
    pictures: Mapping[str, Picture],
    extractor: Extractor,
    store: FeatureStore,
    max_skipped: float,
    shard: Shard = WHOLE,
) -> dict[str, str]:
    """Extracts the pictures of `shard` that the store lacks, or that changed.

    Gives the reason for each that is missing or broken, and stops if there are too many.
    """
    skipped: dict[str, str] = {}

    def skip(errors: Mapping[str, object]) -> None:
        skipped.update({name: str(error) for name, error in errors.items()})
        check_skipped(skipped, len(pictures), max_skipped)

    own = [name for name in pictures if shard.has(name)]
    store.verify(name for name in own if name in store.entries)
    names = [name for name in own if not _is_current(store.entries.get(name), pictures[name])]
    skip({n: load(pictures[n], extractor) for n in names if pictures[n].stamp() is None})
    names = [name for name in names if name not in skipped]
    if not names:
        return skipped
    # Whatever is left to do, one program makes all features, so that they round alike.
    batch_size = min(extractor.batch_size, len(pictures))

    # The next batches are decoded on all cores while the tower works on this one.
    loaded = prefetch(lambda name: load(pictures[name], extractor), names, ahead=2 * batch_size)
    records: list[Record] = []
    with progress_bar("extract", len(own), "picture", len(own) - len(names)) as bar:
        try:
            for pairs in map(zip, chunks(names, batch_size), chunks(loaded, batch_size)):
                batch = dict(pairs)
                good = {name: item for name, item in batch.items() if isinstance(item, Loaded)}
                skip({name: item for name, item in batch.items() if name not in good})
                if good:
                    features = extractor([item.pixels for item in good.values()], batch_size)
                    for (name, item), regions in zip(good.items(), features, strict=True):
                        records.append(Record(name, item.fingerprint, item.stamp, regions))
                bar.update(len(batch))
                if len(records) >= SHARD_PICTURES:
                    full, records = records, []
                    store.add_shard(full)
                stopping.check()
        finally:
            # An error or a stop does not cost the pictures before it.
            if records:
                store.add_shard(records)
    return skipped


def check_skipped(
    skipped: Mapping[str, str],
    pictures: int,
    max_skipped: float,
    fix: str = "Check the pictures' folder; `scp-jax inspect` with --images lists them all.",
) -> None:
    if len(skipped) > max_skipped * pictures or len(skipped) == pictures > 0:
        reasons = "".join(f"\n  {reason}" for reason in list(skipped.values())[:5])
        raise UserError(
            f"At least {len(skipped):,} of {pictures:,} pictures are missing or broken, "
            f"and data.max_skipped allows {max_skipped:.0%}. {fix}{reasons}"
        )


def _is_current(entry: Entry | None, picture: Picture) -> bool:
    stopping.check()
    if entry is None:
        return False
    # A store is enough for training: its pictures need not be on this machine.
    if picture.stamp() in (None, entry.stamp):
        return True
    try:
        return entry.fingerprint == _fingerprint(picture.read())
    except UserError:
        return False


def _fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
