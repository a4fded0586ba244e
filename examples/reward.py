"""A reward of your own for SCST: `scp-jax --config examples/reward.py`."""

from jax import Array
from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config
from scp_jax.extend import PAD, Candidates, register_reward


@register_reward("concise")
def concise(candidates: Candidates) -> Array:
    """CIDEr-D, less a price for each word."""
    words = (candidates.words != PAD).sum(axis=-1) - 1  # The end token is no word.
    return candidates.cider - 0.05 * words


def get_config() -> ConfigDict:
    config = shipped_config("smoke")  # Drawn scenes, so it needs no data.
    config.scst.update(reward="concise", epochs=3)
    return config
