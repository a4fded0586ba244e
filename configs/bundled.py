"""The model inside the package. `python -m benchmarks.bundled` gives it its captions."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config() -> ConfigDict:
    config = shipped_config("text_only")
    config.text.update(min_count=5, concepts=1000, pmi_min_count=5, max_words=20, stops="drop")
    config.text.tokens, config.model.private = "words", False
    config.model.indexed_captions = 58_000  # About two for each image, which keeps it under 30 MB.
    config.model.hub_penalty = 0.25  # For photos that are unlike COCO's.
    config.xe.update(epochs=6, batch_size=32, best_after=0.0)
    config.scst.epochs = 1
    config.model.graph = "pmi"
    config.decode.update(beam_size=3, length_penalty=0.7, match_weight=0.0)
    return config
