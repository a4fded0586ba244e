"""Cross-entropy training on packed captions."""

from scp_jax.data.batch import Batch
from scp_jax.inference.policy import Policy
from scp_jax.models.build import Params
from scp_jax.models.interface import CaptionModel
from scp_jax.text.vocabulary import PAD
from scp_jax.training.losses import cross_entropy
from scp_jax.training.update import Objective, Terms


def xe_objective(model: CaptionModel, label_smoothing: float) -> Objective:
    def objective(params: Params, constants: None, batch: Batch, drawn: None = None) -> Terms:
        policy, captions, noise = Policy(model, params), batch.text, batch.keys[:, 0]
        memory = policy.encode(batch.pictures, noise)
        scored = policy.score(memory, captions, batch.concepts, noise)
        loss = cross_entropy(scored.log_probabilities, captions.targets, label_smoothing)
        return Terms(loss.sum(axis=1), (captions.targets != PAD).sum(axis=1), scored.losses, {})

    return objective
