"""`coco` with the recipe of `custom`. It has never been run, so none of this is tuned."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config() -> ConfigDict:
    config = shipped_config("coco")
    config.extractor.update(name="siglip", grid=14, pooled_vector=True)  # The store takes 37 GB.
    config.model.update(nodes="words", neighbours=50, graph="predicted")
    config.model.update(norm="pre", region_dropout=0.75, tied_embeddings=True)
    config.xe.weight_decay_epochs = 2.7
    config.decode.update(beam_size=20, length_penalty=1.0, match_weight=1.0)
    config.decode.allow_repeats = False
    return config
