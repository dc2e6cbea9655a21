"""sacremoses, applied to many separate chunks of text in one call."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import not_

from sacremoses import MosesTokenizer

# A capital letter that NFKC rewrites as "IJ", so no word needs it.
_SEPARATOR = "Ĳ"


class ChunkSplitter(MosesTokenizer):  # type: ignore[misc]
    """Splits each chunk as Moses would in mid-line, before a capitalised word.

    Moses also keeps a full stop attached when a lower-case word follows. That would tokenize lower-cased corpora
    differently from cased ones, so here only the language's list of abbreviations keeps one.
    """

    def __init__(self, language: str, lower_cased: bool) -> None:
        super().__init__(language)
        fold = str.lower if lower_cased else str
        self.NONBREAKING_PREFIXES: set[str] = set(map(fold, self.NONBREAKING_PREFIXES))
        self.NUMERIC_ONLY_PREFIXES: set[str] = set(map(fold, self.NUMERIC_ONLY_PREFIXES))
        self._lower = frozenset(self.IsLower)
        self._letters = frozenset(self.IsAlpha)
        self._alphanumerics = frozenset(self.IsAlnum)

    # The library's versions of these two rebuild their set of characters on every call.
    def islower(self, text: str) -> bool:
        return self._lower.issuperset(text)

    def isanyalpha(self, text: str) -> bool:
        return not self._letters.isdisjoint(text)

    def split_chunks(self, chunks: Sequence[str]) -> Iterator[Sequence[str]]:
        simple_splits = list(map(self.split_simple, chunks))
        other_splits = iter(self.split_all(compress(chunks, map(not_, simple_splits))))
        return (tokens or next(other_splits) for tokens in simple_splits)

    def split_simple(self, chunk: str) -> tuple[str, ...] | None:
        """The tokens of a plain word, alone or before one punctuation mark. Other chunks need `split_all`."""
        if chunk and self._alphanumerics.issuperset(chunk):
            return (chunk,)
        word, mark = chunk[:-1], chunk[-1:]
        if word and mark in ",.?!:;" and self._alphanumerics.issuperset(word) and _SEPARATOR not in word:
            return None if word in self.NONBREAKING_PREFIXES else (word, mark)
        return None

    def split_all(self, chunks: Iterable[str]) -> list[list[str]]:
        joined = f" {_SEPARATOR} ".join(["", *(chunk.replace(_SEPARATOR, "IJ") for chunk in chunks), ""])
        return [part.split() for part in self.tokenize(joined, escape=False, return_str=True).split(_SEPARATOR)[1:-1]]
