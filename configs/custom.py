"""A small SCP for a few thousand of your own pictures, with one caption each or more."""

from ml_collections import ConfigDict

from scp_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.text.update(min_count=2, concepts=500, pmi_min_count=2)
    config.extractor.update(name="siglip", grid=4, pooled_vector=True)
    config.model.update(width=256, heads=4, feed_forward=512, norm="pre", queries=8)
    config.model.update(encoder_layers=1, concept_layers=1, decoder_layers=2)
    config.model.update(dropout=0.2, feature_dropout=0.3)
    config.xe.update(epochs=12, batch_size=16, learning_rate=1e-3, buckets=2)
    config.scst.update(epochs=0, learning_rate=5e-5, decay="cosine")
    return config
