"""The words that a model reads and writes."""

from collections.abc import Iterable, Sequence

from scp_jax.text.corpus import Corpus

SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unknown>")
PAD, START, END, UNKNOWN = range(4)
# The reward packs a word id into 16 bits.
MAX_SIZE = 2**16


def build_vocabulary(corpus: Corpus, min_count: int) -> tuple[str, ...]:
    """The special tokens, then the words from the most frequent down. A word's place is its id."""
    counts = dict(zip(corpus.words, corpus.word_counts().tolist(), strict=True))
    kept = [word for word, count in counts.items() if count >= min_count]
    return (*SPECIAL_TOKENS, *sorted(kept, key=lambda word: (-counts[word], word)))[:MAX_SIZE]


def tokens_of(ids: Iterable[int], vocabulary: Sequence[str]) -> list[str]:
    return [vocabulary[word] for word in ids if word >= len(SPECIAL_TOKENS)]
