"""Our best captioner for Flickr8k on two CPU cores: `custom`, and then an epoch of SCST."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config(model: str = "scp", extractor: str = "siglip") -> ConfigDict:
    config = shipped_config("custom", model=model, extractor=extractor)
    config.scst.epochs = 1
    return config
