"""`flickr8k_best` without concepts: a plain Transformer, with every other setting the same."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config() -> ConfigDict:
    return shipped_config("flickr8k_best", model="transformer")
