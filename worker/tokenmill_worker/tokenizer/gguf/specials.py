"""Cut special tokens out of a text as llama.cpp does, for what it cannot be asked: trusted ranges, ids and spans."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import groupby
from typing import NamedTuple

from tokenmill_worker.documents import TextBatch
from tokenmill_worker.llama import Llama
from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.gguf.hazards import MAX_SPECIAL_TOKENS
from tokenmill_worker.tokenizer.vocabulary import LSTRIP, RSTRIP, Vocabulary

_SPACES = b" \t\n\v\f\r"


class Fragment(NamedTuple):
    """A token, or without one a stretch of text."""

    begin: int
    end: int
    token: int | None = None


def cut_specials(document: TextBatch, vocabulary: Vocabulary, llama: Llama, *, parse_special: bool) -> list[Fragment]:
    """Ids go first. Then one special token at a time, longest first, is cut out of every stretch that remains."""
    text = document.text(0)
    trusted = [] if document.trusted is None else document.trusted.tolist()
    literals = [] if document.literals is None else document.literals.tolist()

    def is_trusted(begin: int, end: int) -> bool:
        row = bisect_right(trusted, begin, key=lambda row: row[0]) - 1
        return row >= 0 and end <= trusted[row][1]

    def cut(stretch: Fragment, tokens: Sequence[Fragment]) -> Iterator[Fragment]:
        begin = stretch.begin
        for token in tokens:
            yield from _stripped(text, begin, token, vocabulary)
            begin = _after(text, token, stretch.end, vocabulary)
        if begin < stretch.end:
            yield Fragment(begin, stretch.end)

    fragments = list(cut(Fragment(0, len(text)), [Fragment(place, place, token) for _, place, token in literals]))
    present = [
        spelling
        for spelling, token in vocabulary.specials.items()
        if spelling in text and (parse_special or trusted or not vocabulary.is_control(token))
    ]
    room = MAX_SPECIAL_TOKENS
    for spelling in _in_order(present, text, vocabulary, llama):
        token = vocabulary.specials[spelling]
        allowed = is_trusted if vocabulary.is_control(token) and not parse_special else lambda *_: True
        before, fragments = fragments, []
        for fragment in before:
            if fragment.token is not None or text.find(spelling, fragment.begin, fragment.end) < 0:
                fragments.append(fragment)
                continue
            found = []
            for match in _matches(text, fragment, spelling, vocabulary, allowed):
                found.append(match)
                if (room := room - 1) < 0:
                    raise RefusedError(f"it has over {MAX_SPECIAL_TOKENS:,} special tokens, too many for llama.cpp")
            fragments += cut(fragment, found)
    return fragments


def _matches(
    text: bytes, stretch: Fragment, spelling: bytes, vocabulary: Vocabulary, allowed: Callable[[int, int], bool]
) -> Iterator[Fragment]:
    position = stretch.begin
    while (position := text.find(spelling, position, stretch.end)) >= 0:
        match = Fragment(position, position + len(spelling), vocabulary.specials[spelling])
        if allowed(match.begin, match.end):
            yield match
            position = _after(text, match, stretch.end, vocabulary)
        else:
            position += 1


def _stripped(text: bytes, begin: int, token: Fragment, vocabulary: Vocabulary) -> Iterator[Fragment]:
    """The text from `begin` up to a token, less the spaces that the token strips, and then the token."""
    end = token.begin
    if vocabulary.attributes[token.token] & LSTRIP:
        end = begin + len(text[begin:end].rstrip(_SPACES))
    if begin < end:
        yield Fragment(begin, end)
    yield token


def _after(text: bytes, token: Fragment, limit: int, vocabulary: Vocabulary) -> int:
    position = token.end
    if vocabulary.attributes[token.token] & RSTRIP:
        while position < limit and text[position] in _SPACES:
            position += 1
    return position


def _in_order(spellings: list[bytes], text: bytes, vocabulary: Vocabulary, llama: Llama) -> Iterator[bytes]:
    """llama.cpp's order among equal lengths is its sort's accident, so where two overlap we ask it which one wins."""
    for size, group in groupby(spellings, len):
        earlier: dict[bytes, set[bytes]] = {spelling: set() for spelling in group}
        by_start = defaultdict(list)
        for spelling in earlier:
            for shared in range(1, size):
                by_start[spelling[:shared]].append(spelling)
        for left in earlier:
            for shared in range(1, size):
                for right in by_start.get(left[-shared:], ()):
                    if left != right and (both := left + right[shared:]) in text:
                        controls = any(vocabulary.is_control(vocabulary.specials[one]) for one in (left, right))
                        ids = llama.tokenize(both, parse_special=controls)
                        for winner, loser in ((left, right), (right, left)):
                            if vocabulary.specials[winner] in ids:
                                earlier[loser].add(winner)
        yield from TopologicalSorter(earlier).static_order()
