"""Cross-entropy training on packed captions."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from scp_jax.data.batch import Batch
from scp_jax.data.packing import CaptionBatches
from scp_jax.inference.policy import Policy
from scp_jax.models.build import Params
from scp_jax.text.corpus import Corpus
from scp_jax.text.vocabulary import PAD
from scp_jax.training.stage import Stage
from scp_jax.training.update import Terms


def cross_entropy(
    log_probabilities: Float[Array, "batch length vocabulary"],
    targets: Int[Array, "batch length"],
    smoothing: float,
) -> Float[Array, "batch length"]:
    """Eq. 14, with label smoothing. Zero on padding."""
    likelihood = jnp.take_along_axis(log_probabilities, targets[..., None], axis=-1)[..., 0]
    smoothed = (1 - smoothing) * likelihood + smoothing * log_probabilities.mean(axis=-1)
    return jnp.where(targets != PAD, -smoothed, 0)


class XeStage(Stage):
    name = "xe"

    def set_up(self, corpus: Corpus) -> None:
        config, vocabulary = self.run.config, self.run.language.vocabulary
        self.text = CaptionBatches(corpus, vocabulary, config.text.max_words, config.xe.buckets)

    def objective(self, params: Params, constants: None, batch: Batch, drawn: None = None) -> Terms:
        policy, noise = Policy(self.run.model, params), batch.keys[:, 0]
        targets, smoothing = batch.text.targets, self.run.config.xe.label_smoothing
        memory = policy.encode(batch.pictures, noise)
        scored = policy.score(memory, batch.text, batch.concepts, noise)
        loss = cross_entropy(scored.log_probabilities, targets, smoothing)
        return Terms(loss.sum(axis=1), (targets != PAD).sum(axis=1), scored.losses, {})
