"""The platform that programs are traced for. It decides the form of each operation."""

import jax

# `with for_platform("tpu"):` traces for a platform that this machine need not have.
for_platform = jax.make_user_context(default_value=None)


def platform() -> str:
    """Returns "cpu", "gpu" or "tpu"."""
    return str(for_platform.value or jax.default_backend())


def on_cpu() -> bool:
    return platform() == "cpu"
