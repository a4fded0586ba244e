"""Concept-guided image captioning in JAX. The names in `__all__` are the Python API."""

from typing import TYPE_CHECKING

from scp_jax.runtime.errors import UserError

if TYPE_CHECKING:
    from scp_jax.captioner import (
        Alternative,
        Caption,
        Captioner,
        Concept,
        Edge,
        UnreadableImages,
        train,
    )

__version__ = "0.1.0"
__all__ = [
    "Alternative",
    "Caption",
    "Captioner",
    "Concept",
    "Edge",
    "UnreadableImages",
    "UserError",
    "train",
]


def __getattr__(name: str) -> object:
    # JAX takes seconds to import, and `scp-jax --help` has no use for it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from scp_jax import captioner

    return getattr(captioner, name)
