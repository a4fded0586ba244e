"""`flickr8k_best` with a plain Transformer. Every other setting is the same, matching too."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config() -> ConfigDict:
    return shipped_config("flickr8k_best", model="transformer")
