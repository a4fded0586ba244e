"""Cross-entropy training on packed captions."""

from scp_jax.data.batch import Batch
from scp_jax.data.packing import CaptionBatches
from scp_jax.inference.policy import Policy
from scp_jax.models.build import Params
from scp_jax.ops import WordLoss
from scp_jax.text.corpus import Corpus
from scp_jax.text.vocabulary import PAD
from scp_jax.training.stage import Stage
from scp_jax.training.update import Terms


class XeStage(Stage):
    name = "xe"

    def set_up(self, corpus: Corpus) -> None:
        config, vocabulary = self.run.config, self.run.language.vocabulary
        self.text = CaptionBatches(corpus, vocabulary, config.text.max_words, config.xe.buckets)

    def objective(self, params: Params, constants: None, batch: Batch, drawn: None = None) -> Terms:
        policy, noise = Policy(self.run.model, params), batch.keys[:, 0]
        memory = policy.encode(batch.pictures, noise)
        loss = WordLoss(self.run.config.xe.label_smoothing)
        words, own = policy.word_losses(memory, batch.text, batch.concepts, loss, noise)
        return Terms(words.sum(axis=1), (batch.text.targets != PAD).sum(axis=1), own, {})
