"""Fits a run's matcher: its linear models before training, and its weights after each stage."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from jaxtyping import Float, UInt32

from scp_jax.batches.inputs import Inputs
from scp_jax.concepts import probe as probing
from scp_jax.concepts.edges import fit_odds, held_out_edges
from scp_jax.concepts.index import Indexed
from scp_jax.concepts.matcher import Matcher, read_vector
from scp_jax.concepts.probe import Captioned
from scp_jax.concepts.weights import START, Evidence, fit_weights
from scp_jax.concepts.word_vectors import WordVectors, fit_word_vectors, with_embeddings
from scp_jax.datasets.dataset import Example
from scp_jax.features.store import FeatureStore
from scp_jax.features.vectors import unit
from scp_jax.inference.evaluation import evaluate
from scp_jax.inference.prediction import Output
from scp_jax.inference.predictor import Predictor
from scp_jax.jobs.embed import embedded_store, read_embeddings
from scp_jax.metrics.scores import Scoring, score_images
from scp_jax.models.build import Params
from scp_jax.runtime import hosts
from scp_jax.runtime.prefetching import chunks, prefetch
from scp_jax.storage.description import ModelSpec
from scp_jax.text.common import LEAST_IMAGES
from scp_jax.text.corpus import Corpus
from scp_jax.text.settings import read_corpus

_PROMPT = "a photo of {}"
_VALIDATION_IMAGES = 250  # More would hardly change so few weights.


def read_vectors(
    inputs: Inputs, names: Sequence[str], from_text: bool
) -> Float[np.ndarray, "images width"]:
    """What a matcher reads of those images."""
    inputs = inputs if from_text else Inputs(inputs.store)

    def read(some: list[str]) -> np.ndarray:
        return np.asarray(read_vector(inputs(some, len(some)), from_text))

    none = np.zeros((0, inputs.store.spec.channels), np.float32)
    return hosts.together(lambda: np.concatenate([none, *prefetch(read, chunks(names, 64))]))


def fit_matcher(
    indexed: Indexed,
    known: Captioned,
    validation: Sequence[Example],
    spec: ModelSpec,
    inputs: Inputs,
) -> Matcher:
    """`known` are the run's own indexed images, whose captions come first in `indexed`."""
    config, words = spec.config, spec.language.tokens.words
    reach, from_text = config.text.pmi_distance, config.data.text_only
    least = LEAST_IMAGES if config.model.private else probing.LEAST_IMAGES
    ngrams = probing.common_ngrams(known.corpus, spec.language, reach, least)
    counts = probing.count_ngrams(known.corpus, words, ngrams, reach)
    probe = probing.fit_probe(known, ngrams, counts)

    validation = _some(validation)
    vectors = read_vectors(inputs, [example.name for example in validation], from_text)
    references = read_corpus({e.name: e.captions for e in validation}, config.text)
    truth = probing.count_ngrams(references, words, ngrams, reach)
    odds = fit_odds(probe, counts, len(known.corpus.caption_lengths()), vectors, truth)
    return Matcher(_word_vectors(indexed, known, spec, inputs.store), probe, odds, from_text)


def training_edges(
    matcher: Matcher, inputs: Inputs, names: Sequence[str], corpus: Corpus, spec: ModelSpec
) -> UInt32[np.ndarray, "images edges"]:
    known = Captioned(read_vectors(inputs, names, matcher.from_text), corpus)
    words, reach = spec.language.tokens.words, spec.config.text.pmi_distance
    return held_out_edges(matcher.probe, matcher.odds, known, words, reach)


def validated_weights(
    predictor: Predictor, params: Params, inputs: Inputs, validation: Sequence[Example]
) -> Evidence:
    """Searches with the starting weights, and fits new ones to the CIDEr of all that it found."""
    if len(examples := _some(validation)) < 2:
        return START
    found = evaluate(predictor.weighted(START), [params], [inputs], examples, Output(evidence=True))
    pairs = zip(found.predictions, examples, strict=True)
    each = [(p.candidates, e.captions) for p, e in pairs if p.candidates]
    texts = [text for candidates, _ in each for text, _ in candidates]
    references = [captions for candidates, captions in each for _ in candidates]
    if not (scores := score_images(texts, references, Scoring(("cider",)))):
        return START
    evidence = [np.array([own for _, own in candidates]) for candidates, _ in each]
    cider = np.split(np.array(scores["CIDEr"].each), np.cumsum([*map(len, evidence)])[:-1])
    return fit_weights(evidence, cider)


def _some(validation: Sequence[Example]) -> Sequence[Example]:
    return validation[:: max(1, -(-len(validation) // _VALIDATION_IMAGES))]


def _word_vectors(
    indexed: Indexed, known: Captioned, spec: ModelSpec, store: FeatureStore
) -> WordVectors:
    corpus, words = known.corpus, spec.language.tokens.words
    own, centre = len(corpus.caption_lengths()), known.vectors.mean(axis=0)
    vectors = fit_word_vectors(indexed.vectors, indexed.concepts, own, centre, spec.language)
    if not spec.config.model.private:
        return vectors
    having = corpus.images_with(np.arange(len(corpus.tokens)), corpus.index_in(words, 0))
    rare = np.array([having.get(word, 0) < LEAST_IMAGES for word in vectors.words.tolist()], bool)
    if prompts := {words[n]: [_PROMPT.format(words[n])] for n in vectors.words[rare]}:
        embedded = embedded_store(prompts, spec.config, store)
        alone = hosts.together(lambda: read_embeddings(chain(*prompts.values()), embedded))
        alone = np.pad(alone, [(0, 0), (0, len(centre) - alone.shape[1])])
        vectors = with_embeddings(vectors, rare, unit(alone))
    return vectors
