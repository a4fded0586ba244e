"""The recommended recipe for a few hundred to many thousand of your own images."""

from ml_collections import ConfigDict

from scp_jax.config import default_config


def get_config(model: str = "scp", extractor: str = "siglip") -> ConfigDict:
    config = default_config()
    config.text.update(tokens="exact", min_count=2, concepts=500, pmi_min_count=2)
    config.extractor.update(name=extractor, grid=4, pooled_vector=True)
    config.model.update(name=model, width=256, heads=4, feed_forward=512, norm="pre", queries=8)
    config.model.update(encoder_layers=1, concept_layers=1, decoder_layers=2)
    config.model.update(nodes="words", tied_embeddings=True, feature_dropout=0.3, private=True)
    config.decode.update(beam_size=5, length_penalty=0.7, samples=100)
    if extractor in ("siglip", "siglip2"):  # They have a fine grid and a text tower.
        config.model.neighbours = 50 if model == "scp" else 0
        config.model.graph = "predicted" if model == "scp" else config.model.graph
        config.decode.update(beam_size=20, length_penalty=1.0, samples=0, match_weight=1.0)
        if model in ("scp", "transformer"):
            # A step sees a quarter of the regions, so it costs what one on a 7x7 grid does.
            config.extractor.grid, config.model.region_dropout = 14, 0.75
    config.xe.update(epochs=12, batch_size=16, learning_rate=2e-3, buckets=2)
    config.xe.weight_decay_epochs = 2.7  # The less data, the stronger the decay.
    config.xe.best_after = 0.75  # Scores count words, and cannot see a format half learned.
    config.scst.update(epochs=0, candidates="beam", learning_rate=6e-5, warmup=0.02, decay="cosine")
    return config
