from scp_jax import extend
from scp_jax.config import MODEL_SETTINGS
from scp_jax.runtime import registry

REGISTRIES = [value for value in vars(extend).values() if isinstance(value, registry.Registry)]


def forget():
    """As in a new process."""
    for own in REGISTRIES:
        for name in own.origins:
            del own[name]
        own.origins.clear()
    MODEL_SETTINGS.clear()
