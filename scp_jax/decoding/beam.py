"""Beam search, with a pool of live captions and a pool of finished ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from scp_jax.decoding.bonus import Bonus
from scp_jax.decoding.required import Required
from scp_jax.decoding.search import Hypotheses, Search, State, in_groups
from scp_jax.text.vocabulary import END, PAD, START


class _Beams(NamedTuple):
    position: Int[Array, ""]
    state: State
    last: Int[Array, "batch beams"]
    live: Hypotheses
    finished: Hypotheses
    finished_scores: Float[Array, "batch keep"]


def beam_search(
    search: Search,
    keep: int = 1,
    length_penalty: float = 0.0,
    bonus: Bonus | None = None,
) -> Hypotheses:
    """The `keep` best captions of each image, best first.

    A caption's score is its log-probability, plus its `bonus`, over its
    length to the power `length_penalty`.
    """
    batch, beams, max_length = search.batch, search.beams, search.max_length

    def can_improve(now: _Beams) -> Bool[Array, " batch"]:
        # A log-probability only falls, so the most that a live caption can score is known.
        bound = now.live.log_probabilities.max(axis=1) / max_length**length_penalty
        return (now.position < max_length) & (bound > now.finished_scores[:, -1])

    def advance(now: _Beams) -> _Beams:
        following, state = search.next_words(now.state, now.live.words, now.last, now.position)
        if bonus is not None:
            following += bonus.following(now.live.words, now.position)
            # A bonus could beat that bound, but only while other images keep the search going.
            following = jnp.where(can_improve(now)[:, None, None], following, -jnp.inf)
        banks = _banks(following, now, search.required)
        width, going = beams // len(banks), []
        for bank in banks:
            # At most `width` of these end, which leaves enough to go on with.
            best, parents, words = _best_words(now.live.log_probabilities, bank, 2 * width)
            totals, chosen = jax.lax.top_k(jnp.where(words == END, -jnp.inf, best), width)
            going.append((totals, _take(parents, chosen), _take(words, chosen)))

        def grown(totals: Array, parents: Array, words: Array) -> Hypotheses:
            return Hypotheses(
                _take(now.live.words, parents).at[:, :, now.position].set(words), totals
            )

        # A caption finishes only from within the last bank, so a beam of one is greedy search.
        ends = (words == END) & (jnp.arange(2 * width) < width)
        scores = jnp.where(ends, best / (now.position + 1.0) ** length_penalty, -jnp.inf)
        finished_scores, kept = jax.lax.top_k(jnp.hstack([now.finished_scores, scores]), keep)
        finished = jax.tree.map(
            lambda a, b: _take(jnp.hstack([a, b]), kept), now.finished, grown(best, parents, words)
        )

        totals, parents, words = map(jnp.hstack, zip(*going, strict=True))
        return _Beams(
            position=now.position + 1,
            state=search.reorder(state, parents),
            last=words,
            live=grown(totals, parents, words),
            finished=finished,
            finished_scores=finished_scores,
        )

    def empty(captions: int) -> Hypotheses:
        words = jnp.full((batch, captions, max_length), PAD, jnp.int32)
        return Hypotheses(words, jnp.full((batch, captions), -jnp.inf, jnp.float32))

    # The beams start out alike, so only the first is alive.
    live = empty(beams)
    first = _Beams(
        position=jnp.zeros((), jnp.int32),
        state=search.state,
        last=jnp.full((batch, beams), START, jnp.int32),
        live=live._replace(log_probabilities=live.log_probabilities.at[:, 0].set(0)),
        finished=empty(keep),
        finished_scores=empty(keep).log_probabilities,
    )
    found = search.repeat(lambda now: can_improve(now).any(), advance, first).finished
    if bonus is None:
        return found
    return found._replace(log_probabilities=found.log_probabilities - bonus.gained(found.words))


def nats_behind(
    found: Hypotheses, length_penalty: float, bonus: Bonus | None
) -> Float[Array, "batch captions"]:
    """How much log-probability each caption lacks to score as well as the first."""
    totals = found.log_probabilities + (0 if bonus is None else bonus.gained(found.words))
    scales = (found.words != PAD).sum(axis=-1) ** length_penalty
    return totals[:, :1] / scales[:, :1] * scales - totals


def _banks(
    following: Float[Array, "batch beams vocabulary"], now: _Beams, required: Required | None
) -> list[Float[Array, "batch beams vocabulary"]]:
    """Groups the next tokens by how many required pieces the caption would then have.

    Each bank gets its own beams, so a caption is not dropped for having paid for an unlikely word.
    """
    if required is None:
        return [following]
    met = required.met(now.live.words, now.position)
    return [jnp.where(met == n, following, -jnp.inf) for n in range(len(required.begins) + 1)]


def _best_words(
    so_far: Float[Array, "batch beams"], following: Float[Array, "batch beams words"], count: int
) -> tuple[Float[Array, "batch count"], Int[Array, "batch count"], Int[Array, "batch count"]]:
    """The highest totals, their beams and their words.

    They lie in the `count` groups of words with the highest maxima, so only those are sorted.
    """
    groups = in_groups(following)
    batch, beams, per_beam, size = groups.shape
    maxima = (so_far[..., None] + groups.max(axis=-1)).reshape(batch, -1)
    parents, group = jnp.divmod(jax.lax.top_k(maxima, min(count, beams * per_beam))[1], per_beam)
    totals = _take(so_far, parents)[..., None] + groups[jnp.arange(batch)[:, None], parents, group]
    best, places = jax.lax.top_k(totals.reshape(batch, -1), count)
    chosen, word = jnp.divmod(places, size)
    # Where too few words are allowed, an impossible one may be the last group's padding.
    words = jnp.minimum(_take(group, chosen) * size + word, following.shape[-1] - 1)
    return best, _take(parents, chosen), words


def _take(values: Array, beams: Int[Array, "batch chosen"]) -> Array:
    return values[jnp.arange(len(values))[:, None], beams]
