"""Our best captioner for Flickr8k on two CPU cores. docs/results.md has its scores."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config() -> ConfigDict:
    config = shipped_config("flickr8k")
    config.extractor.grid = 14
    # A step sees a quarter of the regions, so it costs what one on a 7x7 grid does.
    config.model.update(name="transformer", region_dropout=0.75, tied_embeddings=True)
    config.xe.update(epochs=12, learning_rate=2e-3, weight_decay=1.0)
    config.scst.epochs = 1
    config.decode.samples = 100
    return config
