"""Resizes a picture to the array that a tower takes."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from scp_jax.data.images import decode_picture

_MAX_ASPECT = 50


@dataclass(frozen=True)
class Preprocessing:
    size: int
    crop: bool = False  # Keeps the proportions and cuts off the long side's ends, or squashes.
    mean: tuple[float, ...] = (0.5,) * 3
    deviation: tuple[float, ...] = (0.5,) * 3

    def __str__(self) -> str:
        """This is stored with the features, so its wording is fixed."""
        if not self.crop:
            return f"RGB, bicubic to {self.size}x{self.size}, scaled to [-1, 1]"
        return (
            f"RGB, short side bicubic to {self.size}, centre crop, "
            f"mean {self.mean}, deviation {self.deviation}"
        )

    def pixels(self, data: bytes, place: object) -> UInt8[np.ndarray, "size size 3"]:
        return self.fit(decode_picture(data, place))

    def fit(self, image: Image.Image) -> UInt8[np.ndarray, "size size 3"]:
        if not self.crop:
            return np.asarray(image.resize((self.size, self.size), Image.Resampling.BICUBIC))
        short = min(image.size)
        if max(image.size) > _MAX_ASPECT * short:
            # Resized whole, a thin strip would fill the memory.
            image = _centre(image, *(min(side, _MAX_ASPECT * short) for side in image.size))
        width, height = (int(self.size * side / short) for side in image.size)
        resized = image.resize((width, height), Image.Resampling.BICUBIC)
        return np.asarray(_centre(resized, self.size, self.size))


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))
