"""Trains a captioner from captions alone, with no images. See docs/text-only.md."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config() -> ConfigDict:
    config = shipped_config("custom")
    config.data.text_only = True
    config.extractor.grid = 0  # A text has no regions.
    config.model.update(encoder_layers=0, queries=1, region_dropout=0.0, feature_dropout=0.1)
    return config
