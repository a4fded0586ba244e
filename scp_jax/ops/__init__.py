"""Dense products, attention and softmax, and the one place that picks their implementation.

Nothing outside this package knows of the C++ kernels or of packed weights.
"""

from scp_jax.ops.attention import KeyValues, attend, key_values
from scp_jax.ops.dense import Dense, compute_dtype, product, tied_product
from scp_jax.ops.prepared import MATRICES, Matrices, Matrix, prepare, with_prepared
from scp_jax.ops.softmax import log_softmax, masked_softmax

__all__ = [
    "MATRICES", "Dense", "KeyValues", "Matrices", "Matrix", "attend", "compute_dtype",
    "key_values", "log_softmax", "masked_softmax", "prepare", "product", "tied_product",
    "with_prepared",
]  # fmt: skip
