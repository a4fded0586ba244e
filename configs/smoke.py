"""The whole pipeline at a tiny size, to check an installation. Its captions mean little."""

from ml_collections import ConfigDict

from scp_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.log_every = 5
    config.precision = "float32"  # At this size bfloat16 gains nothing.
    config.data.scenes = 200
    config.text.update(min_count=1, pmi_min_count=2)
    config.extractor.update(name="pixels", grid=3)
    config.model.update(width=32, heads=2, feed_forward=64, queries=6, feature_dropout=0.1)
    config.model.update(encoder_layers=1, concept_layers=1, graph_layers=1, decoder_layers=1)
    config.model.update(attention_width=16, objects=2)
    config.detector.update(epochs=2, batch_size=16, learning_rate=0.02)
    config.xe.update(epochs=3, batch_size=16, learning_rate=1e-2, buckets=1)
    config.scst.update(epochs=1, batch_size=16, learning_rate=5e-4, samples=3)
    return config
