"""Embeds texts with a text tower, once: the vectors are kept in a feature store of their own."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float16

from scp_jax.data.store import SHARD_PICTURES, FeatureSpec, FeatureStore, Record
from scp_jax.runtime import stopping
from scp_jax.runtime.prefetching import chunks
from scp_jax.runtime.progress import progress_bar
from scp_jax.runtime.shards import WHOLE
from scp_jax.vision.siglip import TEXT_LENGTH, TextTower

_BATCH_SIZE = 32


def embed_texts(
    texts: Sequence[str], tower: TextTower, folder: Path
) -> Float16[np.ndarray, "texts width"]:
    """Returns a vector for each text, and embeds only those that the store lacks.

    A record is named by its text's hash, so the store holds no text, and each text once.
    """
    spec = FeatureSpec(
        f"{tower.config.name} text", *tower.identity, f"lower case, {TEXT_LENGTH} tokens",
        grid=0, pooled_vector=True, regions=1, channels=tower.width,
    )  # fmt: skip
    store, precision = FeatureStore.open_or_create(folder, spec), np.dtype(tower.dtype).name
    names = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    by_name = dict(zip(names, texts, strict=True))
    if pending := [name for name in by_name if name not in store.entries]:
        done = len(by_name) - len(pending)
        with store.writing(WHOLE), progress_bar("embed", len(by_name), "caption", done) as bar:
            for shard in chunks(pending, SHARD_PICTURES):
                batches = chunks((by_name[name] for name in shard), _BATCH_SIZE)
                vectors = np.vstack([tower(batch, _BATCH_SIZE) for batch in batches])
                pairs = zip(shard, vectors[:, None], strict=True)
                store.add_shard([Record(n, n, "", own, precision=precision) for n, own in pairs])
                bar.update(len(shard))
                stopping.check()
    return np.array([regions.features[0] for regions in store.read_regions(names)])
