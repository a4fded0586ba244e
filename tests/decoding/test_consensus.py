import math
from functools import partial
from itertools import pairwise

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scp_jax.decoding.beam import beam_search
from scp_jax.decoding.consensus import agreement, repeated_pairs, similarity
from scp_jax.decoding.search import Hypotheses
from scp_jax.text.vocabulary import END, PAD
from tests.support import markov
from tests.support.cider import CiderD

READER = markov.reader(901)
captions = st.lists(st.sampled_from([4, 5, 6, 900]), min_size=1, max_size=9)
compiled_similarity = jax.jit(partial(similarity, log_ranks=READER.tokens.log_ranks))


class ByRank(CiderD):
    def weight(self, ngram):
        return sum(math.log(word - 3) for word in ngram)


def padded(words, length):
    return np.array([*words, END, *[PAD] * length][:length])


@given(captions, captions)
def test_similarity_equals_an_independent_cider_d(candidate, reference):
    found = compiled_similarity(padded(candidate, 10), padded(reference, 10))
    assert 10 * found == pytest.approx(ByRank([])(candidate, [reference]), abs=1e-5)


@given(captions)
def test_a_pair_is_repeated_each_time_after_its_first(words):
    assert repeated_pairs(padded(words, 10)) == len(words) - 1 - len({*pairwise(words)})


def most_agreed(beam, search, samples):
    return beam.best(agreement(beam, search, samples, READER), 1)


def test_with_many_samples_the_choice_has_the_highest_expected_cider():
    table = markov.chain(3, images=12)
    beam = beam_search(markov.search(table, 5), keep=5)
    chosen, changed = most_agreed(beam, markov.search(table, 500), 4000), 0
    for row, own in enumerate(table):
        drawn = {c: markov.chance(own, c, 0.02) for c in markov.all_captions(own)}
        expected = {
            c: sum(p * ByRank([])(c[:-1], [other[:-1]]) for other, p in drawn.items())
            for c in map(markov.unpadded, np.asarray(beam.words[row]))
        }
        words = markov.unpadded(chosen.words[row, 0])
        assert expected[words] == pytest.approx(max(expected.values()), rel=0.05)
        assert chosen.log_probabilities[row, 0] == pytest.approx(markov.all_captions(own)[words])
        changed += words != next(iter(expected))
    assert changed


def test_the_choice_does_not_depend_on_the_batch():
    table = markov.chain(4).repeat(16, axis=0)
    search = markov.search(table, 5)
    assert len(np.unique(most_agreed(beam_search(search, keep=5), search, 5).words, axis=0)) == 1


def test_an_empty_place_in_the_beam_is_never_chosen():
    words = np.array([[padded([900], 4), padded([4, 5, 6], 4)]])
    beam = Hypotheses(words, np.array([[-9.0, -np.inf]]))
    chosen = most_agreed(jax.device_put(beam), markov.search(markov.chain(0), 50), 50)
    assert markov.unpadded(chosen.words[0, 0]) == (900, END)
