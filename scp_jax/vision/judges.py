"""Scores a caption by its image alone, in the way of CLIPScore (Hessel et al., 2021)."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Float, UInt8

from scp_jax.config import ExtractorConfig
from scp_jax.datasets.given_images import GivenImage, decoded
from scp_jax.features.spec import FeatureSpec, pooled_vector
from scp_jax.features.vectors import unit
from scp_jax.runtime.prefetching import prefetch
from scp_jax.vision.clip import ClipTextTower
from scp_jax.vision.extractors import Extractor
from scp_jax.vision.siglip import TextTower

log = logging.getLogger(__name__)

# Each judge's score and extractor. The name CLIPScore belongs to the weights that its paper used.
JUDGES = {
    "clip": ("CLIPScore", "clip_vit", ClipTextTower.WEIGHTS),
    "siglip": ("SigLIPScore", "siglip", ""),
    "siglip2": ("SigLIP2Score", "siglip2", ""),
}
_SCALE, _CLIP_PROMPT = 2.5, "A photo depicts "


class Judge:
    """An image-text model, in float32 so that every machine gives the same scores."""

    def __init__(self, name: str, batch_size: int) -> None:
        self.title, extractor, weights = JUDGES[name]
        config = ExtractorConfig(extractor, weights, grid=1, pooled_vector=True)
        self._extractor, self.batch_size = Extractor(config), min(batch_size, config.batch_size)
        self._text = ClipTextTower() if extractor == "clip_vit" else TextTower(config)
        self.preprocessing = self._extractor.preprocessing

    def made(self, features: FeatureSpec) -> bool:
        """Whether these features come from the judge's own weights."""
        return features.revision == self._extractor.spec.revision

    def pooled(
        self, images: Sequence[UInt8[np.ndarray, "size size 3"]]
    ) -> Float[np.ndarray, "images channels"]:
        return pooled_vector(self._extractor(images, self.batch_size))

    def __call__(
        self, pooled: Float[np.ndarray, "images channels"], captions: Sequence[str]
    ) -> Float[np.ndarray, " images"]:
        """Scores one batch: 2.5 times the cosine of image and caption, and at least 0."""
        if isinstance(self._text, ClipTextTower):
            pooled = pooled @ self._text.image_projection
            captions = [_CLIP_PROMPT + caption for caption in captions]
        cosines = (unit(pooled) * unit(self._text(captions, self.batch_size))).sum(axis=1)
        return np.asarray(_SCALE * cosines.clip(min=0))


def bias(judge: Judge, model: str, features: FeatureSpec) -> str:
    """Warns if the judge is the model's own extractor, and returns that warning."""
    if not judge.made(features):
        return ""
    warning = (
        f"The judge is the extractor of {model}, so {judge.title} may favour that model: "
        "both misread an image in the same way."
    )
    log.warning("%s", warning)
    return warning


def pixels_for(judge: Judge, images: Iterable[GivenImage]) -> Iterator[np.ndarray]:
    ahead = 2 * judge.batch_size
    return prefetch(lambda own: judge.preprocessing.fit(decoded(own)), images, ahead)
