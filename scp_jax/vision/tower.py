"""What an extractor needs of an image network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxtyping import Array

from scp_jax.config import ExtractorConfig
from scp_jax.runtime.errors import UserError
from scp_jax.vision.preprocessing import Preprocessing


@dataclass(frozen=True)
class Tower:
    """A network from normalised pixels to a square grid of states and one pooled vector."""

    preprocessing: Preprocessing
    side: int
    channels: int
    apply: Callable[[Any, Array], tuple[Array, Array]]
    load_weights: Callable[[], Any] = dict
    weights: str = ""
    revision: str = ""


def applying(network: Any) -> Callable[[Any, Array], Any]:
    return lambda weights, pixels: network.apply({"params": weights}, pixels)


def only_size(config: ExtractorConfig, size: int) -> int:
    if config.image_size not in (0, size):
        raise UserError(
            f"extractor.image_size is {config.image_size}, but this {config.name} takes only "
            f"{size}. Set it to 0."
        )
    return size
