import json

from hypothesis import given
from hypothesis import strategies as st

from scp_jax.config import TextConfig
from scp_jax.metrics.diagnostics import concept_diagnostics
from scp_jax.text.concepts import concepts_at
from scp_jax.text.corpus import Corpus
from scp_jax.text.language import build_language

CONCEPTS = ("dog", "hot", "bun", "hot dog", "dog bun", "ice cream")
captions = st.lists(st.sampled_from(["a", "hot", "dog", "bun"]), max_size=6)


@given(st.lists(captions, min_size=1, max_size=4))
def test_a_phrase_takes_the_place_of_its_words_within_one_caption(captions):
    expected = []
    for words in captions:
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            if f"{word} {after}" in CONCEPTS:
                expected.append(CONCEPTS.index(f"{word} {after}"))
            elif word in CONCEPTS and f"{before} {word}" not in CONCEPTS:
                expected.append(CONCEPTS.index(word))
            else:
                expected.append(-1)
    corpus = Corpus.from_captions([[" ".join(words) for words in captions]])
    assert concepts_at(corpus, CONCEPTS).tolist() == expected


def test_a_dog_is_a_wrong_concept_for_a_hot_dog():
    measured = concept_diagnostics([["dog", "hot dog"]], [["A hot dog."]], CONCEPTS)
    assert (measured["concept_precision"], measured["concept_recall"]) == (0.5, 1)


def test_cocos_phrases_are_its_compounds(public_data):
    lines = (public_data / "coco-text/restval.jsonl").read_text(encoding="utf-8").splitlines()
    corpus = Corpus.from_captions(json.loads(line)["captions"] for line in lines[:4000])
    language = build_language(corpus, TextConfig(concepts=300, phrases=60))
    assert {"hot dog", "teddy bear", "fire hydrant", "tennis ball"} <= set(language.concepts[300:])
    assert not {"man standing", "large white"} & set(language.concepts)
    assert any("hot dog" in pair[:2] for pair in language.lexicon)
