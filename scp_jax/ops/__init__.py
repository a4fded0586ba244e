"""Products, attention, softmax and the loss, and the one place that picks their implementation.

Nothing outside this package knows of the C++ kernels or of packed weights.
"""

from scp_jax.ops.attention import KeyValues, attend, key_values
from scp_jax.ops.dense import Dense, compute_dtype, product, tied_product, transposed_copy
from scp_jax.ops.lookup import lookup
from scp_jax.ops.prepared import MATRICES, Matrices, Matrix, prepare, prepare_frozen
from scp_jax.ops.softmax import log_softmax, masked_softmax
from scp_jax.ops.stacked import scan_layers
from scp_jax.ops.target import for_platform, platform
from scp_jax.ops.vocabulary import Logits, Pointer, WordLoss

__all__ = [
    "MATRICES", "Dense", "KeyValues", "Logits", "Matrices", "Matrix", "Pointer", "WordLoss",
    "attend", "compute_dtype", "for_platform", "key_values", "log_softmax", "lookup",
    "masked_softmax", "platform", "prepare", "prepare_frozen", "product", "scan_layers",
    "tied_product", "transposed_copy",
]  # fmt: skip
