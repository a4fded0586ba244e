"""Embeds texts with a text tower, once: the vectors are kept in a feature store of their own."""

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float16

from scp_jax.config import Config
from scp_jax.datasets.dataset import Example
from scp_jax.features.spec import FeatureSpec
from scp_jax.features.store import SHARD_IMAGES, Entry, FeatureStore, Record
from scp_jax.features.texts import CAPTIONS_EMBEDDED, TEXT_STAMP
from scp_jax.features.vectors import unit
from scp_jax.runtime import hosts, stopping
from scp_jax.runtime.files import digest
from scp_jax.runtime.prefetching import chunks
from scp_jax.runtime.progress import progress_bar
from scp_jax.runtime.shards import WHOLE, Shard
from scp_jax.vision.siglip import TEXT_LENGTH, TextTower

_BATCH_SIZE = 32
_REVISION = 1  # Before it, a text was cut where the tower's first window ends.


def embed_captions(
    captions: Mapping[str, Sequence[str]], config: Config, store: FeatureStore, shard: Shard
) -> Path:
    """Embeds the captions of the images in `shard`, beside their features. Gives their folder."""
    texts = (text for name, own in captions.items() if shard.has(name) for text in own)
    embed_texts(texts, TextTower(config.extractor, config.precision), store.folder / "text", shard)
    return store.folder / "text"


def store_texts(
    examples: Sequence[Example], config: Config, store: FeatureStore, shard: Shard
) -> None:
    """Stores, for each text of `shard`, its captions' mean embedding in place of features."""
    captions = {e.name: e.captions[:CAPTIONS_EMBEDDED] for e in examples if shard.has(e.name)}
    prints = {name: digest(own) for name, own in captions.items()}
    tower = functools.cache(lambda: TextTower(config.extractor, config.precision))

    def is_current(name: str) -> bool:
        entry = store.entries.get(name)
        if entry is None or entry.fingerprint != prints[name]:
            return False
        return entry.revision == _REVISION or not any(map(tower().is_long, captions[name]))

    if not (pending := {name: own for name, own in captions.items() if not is_current(name)}):
        return
    embedded = FeatureStore(embed_captions(pending, config, store, shard))

    def record(name: str) -> Record:
        mean = unit(read_embeddings(captions[name], embedded)).mean(axis=0, keepdims=True)
        return Record(name, prints[name], TEXT_STAMP, mean.astype(np.float16), revision=_REVISION)

    with store.writing(shard):
        for names in chunks(pending, SHARD_IMAGES):
            store.add_shard([*map(record, names)])
            stopping.check()


def embed_texts(texts: Iterable[str], tower: TextTower, folder: Path, shard: Shard = WHOLE) -> None:
    """Embeds the texts that the store in `folder` lacks, under the lock of `shard`."""
    spec = FeatureSpec(
        f"{tower.config.name} text", *tower.identity, f"lower case, {TEXT_LENGTH} tokens",
        grid=0, pooled_vector=True, regions=1, channels=tower.width,
    )  # fmt: skip
    store, precision = FeatureStore.open_or_create(folder, spec), np.dtype(tower.dtype).name
    record = functools.partial(Record, precision=precision, revision=_REVISION)
    by_name = {_name(text): text for text in texts}

    def is_current(entry: Entry | None, text: str) -> bool:
        return entry is not None and (entry.revision == _REVISION or not tower.is_long(text))

    if pending := [n for n, text in by_name.items() if not is_current(store.entries.get(n), text)]:
        done = len(by_name) - len(pending)
        with store.writing(shard), progress_bar("embed", len(by_name), "caption", done) as bar:
            for names in chunks(pending, SHARD_IMAGES):
                batches = chunks((by_name[name] for name in names), _BATCH_SIZE)
                vectors = np.vstack([tower(batch, _BATCH_SIZE) for batch in batches])
                pairs = zip(names, vectors[:, None], strict=True)
                store.add_shard([record(n, n, "", own) for n, own in pairs])
                bar.update(len(names))
                stopping.check()


def read_embeddings(
    texts: Iterable[str], store: FeatureStore
) -> Float16[np.ndarray, "texts width"]:
    return np.array([own.features[0] for own in store.read_regions([*map(_name, texts)])])


def _name(text: str) -> str:
    """A record is named by its text's hash, so the store holds no text, and each text once."""
    return hashlib.sha256(text.encode()).hexdigest()


def embedded_store(
    texts: Mapping[str, Sequence[str]], config: Config, store: FeatureStore
) -> FeatureStore:
    """Embeds the texts on all hosts, and opens the store that then has them."""
    folder = hosts.together(lambda: embed_captions(texts, config, store, hosts.shard()))
    return hosts.together(lambda: FeatureStore(folder))
