"""The stages of training, in order. A new one is a `Stage` here and a section in the config."""

from scp_jax.training.detection import DetectorStage
from scp_jax.training.scst import ScstStage
from scp_jax.training.stage import Stage
from scp_jax.training.xe import XeStage

STAGES: dict[str, type[Stage]] = {s.name: s for s in (DetectorStage, XeStage, ScstStage)}
