"""Self-critical training (Rennie et al., 2017): search, reward and loss in one function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from scp_jax.config import ScstConfig
from scp_jax.data.batch import Batch, Captions
from scp_jax.decoding.beam import beam_search
from scp_jax.decoding.sampling import sample
from scp_jax.inference.policy import Policy
from scp_jax.models.build import Params
from scp_jax.models.interface import CaptionModel, Memory
from scp_jax.ops.dense import with_packed_kernels
from scp_jax.text.vocabulary import PAD, START
from scp_jax.training.losses import policy_log_probabilities
from scp_jax.training.reward import IdfTable, cider_d
from scp_jax.training.update import Objective, Terms


class Candidates(NamedTuple):
    words: Int[Array, "batch captions length"]
    rewards: Float[Array, "batch captions"]
    advantages: Float[Array, "batch captions"]


def as_captions(words: Int[Array, "batch captions length"]) -> Captions:
    """Lays each picture's candidates end to end in one row."""
    inputs = jnp.roll(words, 1, axis=-1).at[..., 0].set(START)
    _, segments, positions = jnp.indices(words.shape)
    return Captions(*(x.reshape(len(words), -1) for x in (inputs, words, segments, positions)))


def mean_of_others(rewards: Float[Array, "batch captions"]) -> Float[Array, "batch captions"]:
    return (rewards.sum(axis=1, keepdims=True) - rewards) / (rewards.shape[1] - 1)


def scst_objective(
    model: CaptionModel, config: ScstConfig, max_length: int, length_penalty: float
) -> Objective:
    """The policy that is differentiated is the one that searched.

    Both read one memory, so dropout may shape that. The decoder has none.
    """

    def draw(params: Params, memory: Memory, table: IdfTable, batch: Batch) -> Candidates:
        policy = Policy(model, params)
        search = policy.search(memory, config.samples, max_length)
        if config.candidates == "beam":
            words = beam_search(search, config.samples, length_penalty).words
        else:
            words = sample(search, jax.random.wrap_key_data(batch.keys, impl="threefry2x32")).words
        rewards = cider_d(words, batch.text, table)
        if config.baseline == "greedy":
            greedy = beam_search(policy.search(memory, 1, max_length)).words
            baseline = cider_d(greedy, batch.text, table)
        else:
            baseline = mean_of_others(rewards)
        return Candidates(words, rewards, rewards - baseline)

    def objective(
        params: Params, table: IdfTable, batch: Batch, drawn: Candidates | None = None
    ) -> Terms:
        policy = Policy(model, params)
        memory = policy.encode(batch.pictures, batch.keys[:, 0])
        if drawn is None:
            fixed, seen = jax.lax.stop_gradient((params, memory))
            drawn = with_packed_kernels(
                lambda weights: draw(weights, seen, table, batch), fixed, model.product_type
            )
        words, rewards, advantages = drawn
        captions = as_captions(words)
        scored = policy.score(memory, captions, batch.concepts)
        chances = policy_log_probabilities(scored.log_probabilities, captions, max_length)
        loss = -advantages * chances.reshape(words.shape).sum(axis=-1)
        tokens = (words != PAD).sum(axis=(1, 2))
        statistics = {"reward": 100 * rewards.mean(axis=1), "words": tokens / config.samples - 1}
        return Terms(loss.sum(axis=1), tokens, scored.losses, statistics, drawn)

    return objective
