import dataclasses
import functools
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scp_jax.decoding.beam import beam_search
from scp_jax.decoding.bonus import Bonus
from scp_jax.decoding.required import Required
from scp_jax.text.vocabulary import END, START
from tests.support import markov

EVERY_CAPTION = 40  # A beam this wide prunes nothing.
seeds = st.integers(0, 2**32)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def find(table, beams, keep=1, penalty=0.0):
    return beam_search(markov.search(table, beams), keep, penalty)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
@settings(max_examples=40)
@given(seeds)
def test_a_wide_beam_equals_exhaustive_search(penalty, seed):
    table = markov.chain(seed, images=2)
    found = find(table, EVERY_CAPTION, 4, penalty)
    for row in range(2):
        captions = markov.all_captions(table[row])
        best = sorted(captions, key=lambda c: -captions[c] / len(c) ** penalty)[:4]
        assert [markov.unpadded(words) for words in np.asarray(found.words[row])] == best
        np.testing.assert_allclose(found.log_probabilities[row], [captions[c] for c in best], 1e-5)


def textbook_beam_search(table, beams):
    """It runs to the last position, so it also checks the early stop."""
    live, finished = [((START, START), 0.0)], []
    for position in range(markov.MAX_LENGTH):
        words = [*markov.WORDS] * (position < markov.MAX_LENGTH - 1) + [END] * (position > 0)
        grown = [((*c, w), total + table[c[-2], c[-1], w]) for c, total in live for w in words]
        grown.sort(key=lambda pair: -pair[1])
        finished += [pair for pair in grown[:beams] if pair[0][-1] == END]
        live = [pair for pair in grown if pair[0][-1] != END][:beams]
    return max(finished, key=lambda pair: pair[1])[0][2:]


@pytest.mark.parametrize("beams", [1, 2, 3])
@settings(max_examples=40)
@given(seeds)
def test_a_narrow_beam_equals_the_textbook_search(beams, seed):
    table = markov.chain(seed, images=3)
    found = [markov.unpadded(words[0]) for words in np.asarray(find(table, beams).words)]
    assert found == [textbook_beam_search(image, beams) for image in table]


def test_a_constraint_gives_the_best_caption_that_obeys_it():
    table = markov.chain(0)
    captions = markov.all_captions(table[0])
    banned = max(captions, key=captions.get)[0]
    search = markov.search(table, EVERY_CAPTION, lambda *_: jnp.arange(markov.WORDS.stop) != banned)
    best = max((c for c in captions if banned not in c), key=captions.get)
    assert markov.unpadded(beam_search(search).words[0, 0]) == best


@functools.partial(jax.jit, static_argnums=2)
def find_with(table, required, width):
    search = markov.search(table, width * (len(required.begins) + 1))
    return beam_search(dataclasses.replace(search, required=required))


@settings(max_examples=40)
@given(seeds, st.permutations(markov.WORDS), st.sampled_from([(1, 1), (2,), (2, 1)]))
def test_required_words_give_the_best_caption_that_has_them(seed, tokens, lengths):
    """With a word of two pieces, its second is one that continues any word."""
    table, ids = markov.chain(seed, images=2), np.arange(markov.WORDS.stop)
    later = {tokens[1]} if lengths[0] == 2 else set()

    def words(caption):
        starts = [n for n, token in enumerate(caption) if not n or token not in later]
        return {tuple(caption[a:b]) for a, b in pairwise([*starts, len(caption)])}

    pieces = tokens[: sum(lengths)]
    begins = np.array([piece not in later for piece in pieces])
    required = Required(np.array(pieces)[:, None] == ids, begins, np.isin(ids, [*later]))
    wide, narrow = (np.asarray(find_with(table, required, n).words) for n in (EVERY_CAPTION, 1))
    for row in range(2):
        captions = markov.all_captions(table[row])
        best = max((c for c in captions if words(pieces) <= words(c)), key=captions.get)
        assert markov.unpadded(wide[row, 0]) == best
        assert words(pieces) | {(END,)} <= words(markov.unpadded(narrow[row, 0]))


def test_it_stops_once_no_live_caption_can_win():
    table = np.full_like(markov.chain(0), -9)
    table[..., END] = -0.1
    positions = []

    def watch(_, position):
        jax.debug.callback(lambda p: positions.append(int(p)), position)
        return jnp.ones(markov.WORDS.stop, bool)

    jax.block_until_ready(beam_search(markov.search(table, 3, watch)))
    jax.effects_barrier()
    assert sorted(positions) == [0, 1]


EDGES = np.array([(a, b) for a in markov.WORDS for b in markov.WORDS if a != b])


@functools.partial(jax.jit, static_argnums=(2, 3, 5))
def find_favouring(table, words, beams, keep, edges=0.0, reach=1):
    variants, ends = jnp.arange(markov.WORDS.stop)[:, None], jnp.tile(EDGES, (len(table), 1, 1))
    bonus = Bonus(words, variants, ends, jnp.broadcast_to(edges, ends.shape[:2]), reach)
    found = beam_search(markov.search(table, beams), keep, 1.0, bonus)
    return found, bonus.gained(found.words)


@settings(max_examples=40)
@given(seeds, st.integers(1, 2))
def test_words_and_edges_gain_once_and_are_no_part_of_the_probability(seed, reach):
    table, bonus = markov.chain(seed, images=2), np.zeros((2, markov.WORDS.stop), np.float32)
    rng = np.random.default_rng(seed)
    bonus[:, markov.WORDS], edges = 3 * rng.normal(size=(2, 3)), 3 * rng.normal(size=(2, 6))
    # Until it has as many captions as it is to keep, the search cannot stop.
    found, gained = find_favouring(table, bonus, EVERY_CAPTION, EVERY_CAPTION, edges, reach)

    def gain(row, c):
        walked = [b in c and a in c[: c.index(b)][-reach:] for a, b in EDGES]
        return bonus[row, [*{*c}]].sum() + edges[row, walked].sum()

    for row in range(2):
        captions = markov.all_captions(table[row])
        scores = {c: (own + gain(row, c)) / len(c) for c, own in captions.items()}
        best = sorted(scores, key=scores.get, reverse=True)[:3]
        assert [markov.unpadded(words) for words in np.asarray(found.words[row, :3])] == best
        expected = [captions[c] for c in best]
        np.testing.assert_allclose(found.log_probabilities[row, :3], expected, atol=1e-4)
        np.testing.assert_allclose(gained[row, :3], [gain(row, c) for c in best], atol=1e-4)


def test_with_a_bonus_a_caption_does_not_depend_on_its_batch():
    table = np.full_like(markov.chain(0, images=2), -9)
    first, second, _ = markov.WORDS
    # The first image is done after one word, but a large bonus waits behind its third.
    table[0, START, START, first] = table[0, START, first, END] = -0.1
    table[0, ..., second], table[0, first, first, second] = -99, -1
    table[0, START, first, first], table[1, ..., END] = -1, -99
    bonus = np.zeros((2, markov.WORDS.stop), np.float32)
    bonus[:, second] = 50
    alone, together = (find_favouring(table[:n], bonus[:n], 2, 1)[0].words[0] for n in (1, 2))
    np.testing.assert_array_equal(alone, together)


def test_another_spelling_of_a_word_gets_no_second_bonus():
    variants = np.array([[0, 0], [1, 1], [2, 2], [3, 3], [4, 6], [5, 5], [4, 6]])
    values, ends = jnp.array([[0, 0, 0, 0, 2.0, 3.0, 2.0]]), jnp.array([[[4, 5], [5, 4]]])
    bonus = Bonus(values, variants, ends, jnp.array([[10.0, 20.0]]), 1)
    following = bonus.following(np.array([[[6, 0], [5, 0]]]), 1)
    assert following.tolist() == [[[0, 0, 0, 0, 0, 13, 0], [0, 0, 0, 0, 22, 0, 22]]]
    assert bonus.gained(np.array([[[6, 5, 4, END]]])).tolist() == [[15]]
