"""Self-critical training (Rennie et al., 2017): search, reward and loss in one function."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from scp_jax.config import ScstConfig
from scp_jax.data.batch import Batch, Captions
from scp_jax.decoding.beam import beam_search
from scp_jax.decoding.sampling import sample
from scp_jax.decoding.search import allowed_words
from scp_jax.inference.policy import Policy, as_captions
from scp_jax.models.build import Params
from scp_jax.models.interface import Memory
from scp_jax.ops import with_prepared
from scp_jax.runtime.errors import UserError
from scp_jax.text.corpus import Corpus
from scp_jax.text.vocabulary import PAD
from scp_jax.training.references import ReferenceBatches
from scp_jax.training.reward import REWARDS, Candidates, IdfTable, cider_d
from scp_jax.training.stage import Stage
from scp_jax.training.update import Terms


class Drawn(NamedTuple):
    words: Int[Array, "batch captions length"]
    rewards: Float[Array, "batch captions"]
    advantages: Float[Array, "batch captions"]


def mean_of_others(rewards: Float[Array, "batch captions"]) -> Float[Array, "batch captions"]:
    return (rewards.sum(axis=1, keepdims=True) - rewards) / (rewards.shape[1] - 1)


def policy_log_probabilities(
    log_probabilities: Float[Array, "batch length vocabulary"], captions: Captions, max_length: int
) -> Float[Array, "batch length"]:
    """Each token's log-probability under the masks that the search had. Zero on padding."""
    allowed = allowed_words(captions.positions, log_probabilities.shape[-1], max_length)
    normaliser = jax.nn.logsumexp(log_probabilities, axis=-1, where=allowed)
    chosen = jnp.take_along_axis(log_probabilities, captions.targets[..., None], axis=-1)[..., 0]
    return jnp.where(captions.targets != PAD, chosen - normaliser, 0)


class ScstStage(Stage):
    """Self-critical training. The policy that is differentiated is the one that searched.

    Both read one memory, so dropout may shape that. The decoder has none.
    """

    name = "scst"
    config: ScstConfig

    def set_up(self, corpus: Corpus) -> None:
        self.text = batches = ReferenceBatches(corpus, self.run.language.vocabulary)
        self.constants, self._max_length = batches.table, self.run.config.text.max_words + 1

    def objective(
        self, params: Params, table: IdfTable, batch: Batch, drawn: Drawn | None = None
    ) -> Terms:
        policy = Policy(self.run.model, params)
        memory = policy.encode(batch.pictures, batch.keys[:, 0])
        if drawn is None:
            fixed, seen = jax.lax.stop_gradient((params, memory))
            draw = functools.partial(self._draw, seen, table, batch)
            drawn = with_prepared(draw, fixed, self.run.matrices)
        words, rewards, advantages = drawn
        captions = as_captions(words)
        scored = policy.score(memory, captions, batch.concepts)
        chances = policy_log_probabilities(scored.log_probabilities, captions, self._max_length)
        loss = -advantages * chances.reshape(words.shape).sum(axis=-1)
        tokens = (words != PAD).sum(axis=(1, 2))
        statistics = {"reward": 100 * rewards.mean(axis=1), "words": tokens / words.shape[1] - 1}
        return Terms(loss.sum(axis=1), tokens, scored.losses, statistics, drawn)

    def _draw(self, memory: Memory, table: IdfTable, batch: Batch, params: Params) -> Drawn:
        config, policy = self.config, Policy(self.run.model, params)
        search = policy.search(memory, config.samples, self._max_length)
        if config.candidates == "beam":
            words = beam_search(search, config.samples, self.run.config.decode.length_penalty).words
        else:
            words = sample(search, jax.random.wrap_key_data(batch.keys, impl="threefry2x32")).words
        rewards = self._reward(words, table, batch)
        if config.baseline == "greedy":
            greedy = beam_search(policy.search(memory, 1, self._max_length)).words
            baseline = self._reward(greedy, table, batch)
        else:
            baseline = mean_of_others(rewards)
        return Drawn(words, rewards, rewards - baseline)

    def _reward(
        self, words: Int[Array, "batch captions length"], table: IdfTable, batch: Batch
    ) -> Float[Array, "batch captions"]:
        name, cider = self.config.reward, cider_d(words, batch.text, table)
        rewards = REWARDS[name](Candidates(words, batch.text, cider, self.run.language.vocabulary))
        if jnp.shape(rewards) != cider.shape:
            raise UserError(
                f"The reward {name!r} gave the shape {jnp.shape(rewards)}. It must give a number "
                f"for each image and candidate: {cider.shape}."
            )
        return jnp.where(batch.real[:, None], rewards, 0).astype(jnp.float32)
