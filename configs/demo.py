"""A small SCP that learns to describe drawn scenes in a few minutes on a CPU."""

from ml_collections import ConfigDict

from scp_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.precision = "float32"  # At this size bfloat16 gains nothing.
    config.data.scenes = 2500
    config.extractor.update(name="pixels", grid=3, batch_size=128)
    config.model.update(width=64, heads=4, feed_forward=128, queries=8, norm="pre")
    config.model.update(encoder_layers=1, concept_layers=1, decoder_layers=2)
    config.model.update(dropout=0.0, feature_dropout=0.0)
    config.xe.update(epochs=10, batch_size=16, learning_rate=1.5e-3, buckets=1)
    config.scst.update(epochs=1, batch_size=16, learning_rate=2e-4, decay="cosine")
    return config
