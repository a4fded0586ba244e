"""A fake of each of SigLIP's towers, under the name of the extractor `pixels`.

`python -m tests.support.towers` is the command line with them.
"""

import contextlib
import dataclasses
import sys
import zlib

import jax.numpy as jnp
import numpy as np
import pytest

from scp_jax.main import main
from scp_jax.runtime.registry import Registry
from scp_jax.vision.extractors import TOWERS
from tests.support.cli import TINY

RETRIEVING = (
    *TINY, "--config.model.nodes=words", "--config.model.neighbours=1024",
    "--config.extractor.pooled_vector=true", "--config.model.hub_penalty=0.5",
    "--config.decode.match_weight=3", "--config.decode.samples=4",
    "--config.model.graph=predicted",
)  # fmt: skip


def vector(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=768).astype(np.float32)


class RandomText:
    identity, width, dtype = ("", ""), 768, np.float32

    def __init__(self, config, precision):
        self.config = config

    def __call__(self, texts, pad_to):
        return np.array([vector(text) for text in texts])

    def is_long(self, text):
        return len(text.split()) > 8


def scattering(config, pixels=TOWERS["pixels"]):
    """Its pooled vectors are far apart, as those of photos are."""
    tower = pixels(dataclasses.replace(config, grid=3))
    mixing = np.random.default_rng(0).normal(size=(9, 768))

    def apply(weights, batch):
        states, _ = tower.apply(weights, batch)
        return states, jnp.sin(100 * states.mean(axis=2) @ mixing)

    return dataclasses.replace(tower, apply=apply)


@contextlib.contextmanager
def fake_towers():
    with pytest.MonkeyPatch.context() as patch:
        towers = Registry("image tower", {"pixels": scattering})
        patch.setattr("scp_jax.vision.extractors.TOWERS", towers)
        patch.setattr("scp_jax.jobs.embed.TextTower", RandomText)
        patch.setattr("scp_jax.jobs.index.RELEASES", ["pixels"])
        yield


if __name__ == "__main__":
    with fake_towers():
        sys.exit(main())
