"""SigLIP base at 224 pixels."""

from typing import Any

from jax.typing import DTypeLike

from scp_jax.config import ExtractorConfig
from scp_jax.vision.tower import Preprocessing, Tower, applying, only_size
from scp_jax.vision.vit import SiglipTransformer, convert_vit, for_inference
from scp_jax.vision.weights import find_checkpoint

REPOSITORY = "google/siglip-base-patch16-224"
# Pinned, so that features made years apart agree, and a cached copy needs no network.
REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"

_NETWORK = SiglipTransformer(patch=16, width=768, layers=12, heads=12, hidden=3072)
_TEXT_SIDE = r"^(text_model\.|logit_)|position_ids$"


def siglip_tower(config: ExtractorConfig) -> Tower:
    size = only_size(config, 224)
    own = find_checkpoint(config.weights) if config.weights not in ("", REPOSITORY) else None

    def load(dtype: DTypeLike) -> Any:
        checkpoint = own or find_checkpoint(REPOSITORY, REVISION)
        return for_inference(checkpoint.load(_NETWORK, size, _TEXT_SIDE, convert_vit), dtype)

    identity = (own.label, own.digest()) if own else (REPOSITORY, REVISION)
    side = size // _NETWORK.patch
    return Tower(Preprocessing(size), side, _NETWORK.width, applying(_NETWORK), load, *identity)
