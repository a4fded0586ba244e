"""All that a model takes from the training captions before it trains."""

from dataclasses import dataclass

from scp_jax.config import TextConfig
from scp_jax.runtime.errors import UserError
from scp_jax.text.concepts import build_concepts, build_phrases
from scp_jax.text.corpus import Corpus
from scp_jax.text.lexicon import Pair, build_lexicon
from scp_jax.text.objects import ObjectClass
from scp_jax.text.spelling import Spellings
from scp_jax.text.vocabulary import MAX_SIZE, build_vocabulary


@dataclass(frozen=True)
class Language:
    vocabulary: tuple[str, ...]
    concepts: tuple[str, ...]
    lexicon: tuple[Pair, ...]
    objects: tuple[ObjectClass, ...] = ()  # Only for a model that reads detections.
    spellings: Spellings = ()


def build_language(corpus: Corpus, config: TextConfig, known: Language | None = None) -> Language:
    """Builds the vocabulary, the concept list and the lexicon from the training captions.

    With a `known` language, as in fine-tuning, what is new comes last, so that ids stay.
    """
    known = known or Language((), (), ())
    vocabulary = build_vocabulary(corpus, config.min_count)
    concepts = build_concepts(vocabulary, config.concepts)
    if not concepts:
        raise UserError(
            f"Apart from function words, no word occurs {config.min_count} times in the training "
            "captions. Add captions, or lower --config.text.min_count."
        )
    if config.phrases:
        concepts += build_phrases(corpus, vocabulary, config.phrases, config.min_count)
    vocabulary = tuple(dict.fromkeys(known.vocabulary + vocabulary))
    if len(vocabulary) > MAX_SIZE:
        raise UserError(f"The model would have over {MAX_SIZE:,} words. Raise text.min_count.")
    concepts = tuple(dict.fromkeys(known.concepts + concepts))
    pairs = build_lexicon(
        corpus, concepts, config.pmi_distance, config.pmi_min_count, config.pmi_threshold
    )
    joined = {frozenset(pair[:2]) for pair in known.lexicon}
    lexicon = known.lexicon + tuple(pair for pair in pairs if frozenset(pair[:2]) not in joined)
    return Language(vocabulary, concepts, lexicon, known.objects, known.spellings)
