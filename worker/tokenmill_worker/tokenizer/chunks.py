"""Cut a text into stretches that each fit into a number of tokens.

A stretch alone can get other tokens than it has inside the text, so every cut is tried by counting that stretch.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from tokenmill.errors import InputError, UsageError
from tokenmill.results import Chunk

# A space goes with the word after it, as in most vocabularies. Chinese and Japanese have no spaces, so each of their
# letters counts as a word.
_BREAK = r"[\s\u3041-\u3096\u30a1-\u30fa\u3400-\u9fff]"
_CHARACTER = re.compile(r"(?s).")
# In characters for each token of room: a word longer than this is cut without asking whether it fits by itself.
_LONGEST_WORD = 32
_GUESSES = 8
# The start of a word can have more tokens than all of it, but not this many more.
_MOST_SAVED = 16


class NoRoomError(InputError):
    """One character has more tokens than a stretch may have."""


class Cutter:
    """`count` gives a text's tokens without BOS and EOS, and `room` is how many of those a stretch may have.

    A `prefix` is counted before each stretch, and is no part of it. `surplus` gives a text's tokens past `room`, and
    about how many characters they have.
    """

    def __init__(
        self,
        count: Callable[[str], int],
        room: int,
        overlap: int = 0,
        *,
        prefix: str = "",
        surplus: Callable[[str], tuple[int, int]] | None = None,
    ) -> None:
        left = room - count(prefix) if prefix else room
        if not 0 <= overlap < max(left, 1):
            raise UsageError(f"An overlap of {overlap} must be 0 or more, and below the {left} tokens left for text.")
        self._count, self.room, self._overlap, self._prefix = count, room, overlap, prefix
        self._surplus = surplus

    def chunks(self, text: str, cuts: Sequence[int] | None = None) -> Iterator[Chunk]:
        """`cuts` are the sorted places to prefer, up to the text's end, such as between another model's tokens."""
        start = end = 0
        guess = 4 * self.room
        while end < len(text):
            following = self._end_inside_word(text, start, guess) or self.end(text, start, guess)
            if cuts and cuts[0] <= following:
                cut = cuts[bisect_right(cuts, following) - 1]
                if end < cut < following and self._count(self._prefix + text[start:cut]) <= self.room:
                    following = cut
            if following > end:
                end, guess = following, following - start
                yield Chunk(text[start:end], start, end)
                start = self._overlap_start(text, start, end) if self._overlap and end < len(text) else end
                if cuts:
                    start = min(cuts[bisect_left(cuts, start)], end)
            elif start < end:
                start = end  # The next word does not fit beside the overlap.
            else:
                raise NoRoomError(f"character {end:,} alone needs more than the {self.room} tokens left for text")

    def end(self, text: str, start: int, guess: int) -> int:
        """Where the longest stretch from `start` ends. It is thought to have about `guess` characters."""

        def count(end: int) -> int:
            return self._count(self._prefix + text[start:end])

        fits, size = (start, 0), _past(guess)
        while True:
            word = _next_word(text, start + size, start + 2 * size)
            end = word.start() if word else len(text) if len(text) <= start + 2 * size else start + size
            if (tokens := count(end)) > self.room:
                break
            if end == len(text):
                return end
            fits, size = (end, tokens) if word else fits, 2 * size
        fits, passes = _narrow(text, _next_word, count, self.room, fits, (end, tokens))

        # The next word is cut only if no stretch could hold it whole.
        if fits[0] == start and passes[1] > self.room + _MOST_SAVED:
            return _narrow(text, _CHARACTER.search, count, self.room, fits, passes)[0][0]
        cut, reach = fits[0], min(len(text), fits[0] + _LONGEST_WORD * (self.room + 1))
        word = _next_word(text, cut + 1, reach)
        word_end = word.start() if word else reach
        if (word or reach == len(text)) and self._count(self._prefix + text[cut:word_end]) <= self.room:
            return cut if cut > start else word_end
        return _narrow(text, _CHARACTER.search, count, self.room, fits, passes)[0][0]

    def _end_inside_word(self, text: str, start: int, guess: int) -> int | None:
        """A short way to `end` in a word of many stretches, such as base64: the tokens of one try show where to cut."""
        stretch = text[start : start + _past(guess)]
        # `split` finds a space several times as fast as a pattern does.
        if self._surplus is None or not stretch.isascii() or stretch.split(None, 1) != [stretch]:
            return None
        tokens, characters = self._surplus(self._prefix + stretch)
        if tokens <= _MOST_SAVED or (size := len(stretch) - characters) <= 0:
            return None
        if self._count(self._prefix + stretch[:size]) > self.room:
            return None
        # The next few characters may merge into the last token.
        for end in range(size, min(size + _GUESSES, len(stretch))):
            if self._count(self._prefix + stretch[: end + 1]) > self.room:
                return start + end
        return None

    def _overlap_start(self, text: str, start: int, end: int) -> int:
        def count(begin: int) -> int:
            return self._count(text[begin:end])

        whole = start, max(count(start), self._overlap + 1)
        starts = _next_word if _next_word(text, start + 1, end) else _CHARACTER.search
        return _narrow(text, starts, count, self._overlap, (end, 0), whole)[0][0]


def _past(guess: int) -> int:
    """A size that is likely to be a little too much."""
    return guess + guess // 8 + 8


def _next_word(text: str, start: int, stop: int) -> re.Match[str] | None:
    """One class of characters is found several times as fast as the whole pattern, which counts in a long word."""
    breaks, word_starts = _patterns()
    near = breaks.search(text, start - 1, stop)
    return near and word_starts.search(text, max(start, near.start()), stop)


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Compiling them takes milliseconds, which a program that cuts no text should not wait for."""
    return re.compile(_BREAK), re.compile(rf"(?<=\S){_BREAK}|(?<=\n)\S")


_Search = Callable[[str, int, int], re.Match[str] | None]
_Tried = tuple[int, int]  # a position, and the tokens of the stretch that is cut there


def _narrow(
    text: str, cuts: _Search, count: Callable[[int], int], limit: int, fits: _Tried, passes: _Tried
) -> tuple[_Tried, _Tried]:
    """Move a cut that fits and one that passes the limit together, until none of the `cuts` lies between them."""
    guesses = _GUESSES
    while True:
        low, high = sorted((fits[0], passes[0]))
        # Tokens are spread evenly in most text. Where they are not, halving takes over.
        share = (limit + 0.5 - fits[1]) / (passes[1] - fits[1]) if (guesses := guesses - 1) >= 0 else 0.5
        aim, back = int(fits[0] + share * (passes[0] - fits[0])), 2
        while not (cut := cuts(text, max(low + 1, aim - back), high)):
            if aim - back <= low + 1:
                return fits, passes
            back *= 4
        tried = cut.start(), count(cut.start())
        fits, passes = (tried, passes) if tried[1] <= limit else (fits, tried)
