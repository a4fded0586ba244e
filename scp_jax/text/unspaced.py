"""Finds the words in scripts that are written without spaces, and writes them back without.

Chinese is divided by jieba, Japanese by MeCab with IPAdic, and Thai by PyThaiNLP's newmm. Lao,
Khmer and Burmese have no such standard, and are divided into characters.
"""

import functools
import os
from collections.abc import Callable, Iterable

import regex

_KANA = r"\p{Hiragana}\p{Katakana}\u30fc\uff70\u3099\u309a\uff9e\uff9f"  # With their marks.
_EASTERN = rf"\p{{Han}}\u3006{_KANA}"
_LETTER = rf"[{_EASTERN}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]"
_RUN = regex.compile(rf"[{_EASTERN}]+|\p{{Thai}}+|[\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]+")
_GAP = regex.compile(rf"(?<={_LETTER})[\s\u200b]+(?={_LETTER})")
_BESIDE_EASTERN = regex.compile(rf"(?<=[{_EASTERN}\u3002\uff01\uff1f]) | (?=[{_EASTERN}])")
_HAS_KANA, _HAS_EASTERN = regex.compile(f"[{_KANA}]"), regex.compile(f"[{_EASTERN}]")


def is_unspaced(text: str) -> bool:
    """Whether any of `text` is in such a script."""
    return not text.isascii() and _RUN.search(text) is not None


def is_divided(text: str) -> bool:
    """Whether spaces set its words apart. Thai, for one, also has spaces between long phrases."""
    if not _GAP.search(text):
        return False
    runs = _RUN.findall(text)
    longest_mean = 4 if _HAS_KANA.search(text) else 3 if _HAS_EASTERN.search(text) else 8
    return sum(map(len, runs)) <= longest_mean * len(runs)


def divided(text: str) -> str:
    """`text` with spaces round its words, unless it has them."""
    if not is_unspaced(text) or is_divided(text):
        return text
    eastern = _japanese if _HAS_KANA.search(text) else _chinese

    def spaced(match: regex.Match[str]) -> str:
        if _HAS_EASTERN.match(run := match[0]):
            words = eastern()(run)
        else:
            words = _thai()(run) if regex.match(r"\p{Thai}", run) else regex.findall(r"\X", run)
        return f" {' '.join(words)} "

    return str(_RUN.sub(spaced, text))


def joined(text: str) -> str:
    """`text` without the spaces that `divided` adds."""
    words = text.split()
    if 2 * sum(_HAS_EASTERN.match(word) is not None for word in words) > len(words):
        text = _BESIDE_EASTERN.sub("", text)  # Numbers and Latin words stand close too.
    return str(_GAP.sub("", text))


# Each library loads its dictionary, so it is imported only for text that needs it.
@functools.cache
def _chinese() -> Callable[[str], Iterable[str]]:
    import rjieba

    return rjieba.cut


@functools.cache
def _japanese() -> Callable[[str], Iterable[str]]:
    import fugashi
    import ipadic

    tagger = fugashi.GenericTagger(f"{ipadic.MECAB_ARGS} -Owakati")
    return lambda run: tagger.parse(run).split()


@functools.cache
def _thai() -> Callable[[str], Iterable[str]]:
    os.environ.setdefault("PYTHAINLP_READ_ONLY", "1")  # It would make a folder in the user's home.
    from pythainlp.tokenize.newmm import segment

    return segment
