"""`coco` with what helped on Flickr8k. It has never been run, so none of this is tuned."""

from ml_collections import ConfigDict

from scp_jax.config_files import shipped_config


def get_config() -> ConfigDict:
    config = shipped_config("coco")
    config.extractor.update(image_size=448, grid=14)  # The feature store takes 99 GB.
    config.model.update(norm="pre", region_dropout=0.75, tied_embeddings=True)
    # Over COCO's many more steps, this shrinks the weights about as much as 1 does on Flickr8k.
    config.xe.weight_decay = 0.1
    config.decode.update(beam_size=5, length_penalty=0.7, samples=100)
    return config
