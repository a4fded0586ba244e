"""Teaches a trained model, by default the bundled one, a few hundred of your own captions."""

from ml_collections import ConfigDict

from scp_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.text.update(tokens="exact", min_count=2, concepts=500, pmi_min_count=2)
    config.model.update(start_from="bundled", feature_dropout=0.3, private=True)
    # With less, the old words are kept where the new captions have others.
    config.xe.update(epochs=10, batch_size=16, learning_rate=1e-3, buckets=1)
    config.xe.optimizer = "damped_adam"
    config.xe.best_after = 0.75  # Scores count words, and cannot see a format half learned.
    config.scst.update(epochs=0, candidates="beam", decay="cosine")
    config.decode.update(beam_size=20, length_penalty=1.0, match_weight=1.0)
    return config
