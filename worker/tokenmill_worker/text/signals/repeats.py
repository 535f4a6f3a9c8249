"""The signals on n-grams of terms that a text repeats, as shares of its characters.

For n up to 4, the signal is of the commonest n-gram, every time that it stands. From 5 on, it is of all n-grams that
stood earlier in the text. A repeated passage then counts in whole n-grams, laid end to end from its start:

    a b c d e f x a b c d e f      the second "a b c d e" is a repeated 5-gram, and the second "f" is left over

An n-gram can only be repeated if its first n - 1 terms are, and its last n - 1 too. So one sort of all 2-grams finds
the places where something is repeated, and each longer n-gram is looked for only at the places that are left.
"""

from collections.abc import Iterator

import numpy as np

from tokenmill_worker.arrays import Flags, Indices, is_first, ranges
from tokenmill_worker.text.signals.shares import Shares, share
from tokenmill_worker.text.signals.terms import Terms
from tokenmill_worker.text.words import BASE

TOP = {n: f"_top_{n}gram_characters" for n in range(2, 5)}
REPEATED = {n: f"_repeated_{n}gram_characters" for n in range(5, 11)}
NAMES = (*TOP.values(), *REPEATED.values())
# Any large odd number would do.
_TEXT_STEP = np.uint64(0xD6E8FEB86659FD93)


def measure(terms: Terms, text_characters: Indices) -> dict[str, Shares]:
    texts = len(text_characters)
    owners, characters = np.repeat(np.arange(texts), np.diff(terms.offsets)), terms.characters()
    found = {}
    for n, places, is_earliest in _repeated_ngrams(terms, owners):
        if n in TOP:
            firsts, times = _commonest(places, is_earliest, owners, texts)
            # With the spaces between its terms.
            counted, name = (characters[firsts + n] - characters[firsts] + n - 1) * times, TOP[n]
        else:
            firsts, stops = _end_to_end(np.sort(places[~is_earliest]), n)
            counted, name = characters[stops] - characters[firsts], REPEATED[n]
        found[name] = np.minimum(share(np.bincount(owners[firsts], counted, texts), text_characters), 1)
    return found


def _repeated_ngrams(terms: Terms, owners: Indices) -> Iterator[tuple[int, Indices, Flags]]:
    """For each n, the places of the n-grams that stand twice or more in a text, and which is the earliest of its kind.

    The places of equal n-grams follow each other, in rising order.
    """
    # With a number of its text added, a term equals none of another text. Then no n-gram that reaches into the next
    # text, or to the 0 after the last, is repeated.
    hashes = np.append(terms.hashes() + owners.view(np.uint64) * _TEXT_STEP, np.uint64(0))
    # A key is an n-gram's hash with its place in the low bits, since NumPy sorts numbers far faster than it argsorts.
    place_bits = np.uint64(2 ** len(hashes).bit_length() - 1)
    places, ngrams = np.arange(len(owners)), hashes[:-1]
    for n in range(2, max(REPEATED) + 1):
        ngrams = ngrams * np.uint64(BASE) + hashes[n - 1 :].take(places)
        keys = np.sort(ngrams & ~place_bits | places.view(np.uint64))
        is_earliest = is_first(keys & ~place_bits)
        is_alone = is_earliest & np.append(is_earliest[1:], True)[: len(keys)]
        repeated = np.flatnonzero(~is_alone)
        keys = keys.take(repeated)
        places = (keys & place_bits).view(np.int64)
        yield n, places, is_earliest.take(repeated)

        is_repeated = np.zeros(len(hashes), np.bool_)
        is_repeated[places] = True
        going_on = np.flatnonzero(is_repeated[1:].take(places))
        places, ngrams = places.take(going_on), keys.take(going_on) & ~place_bits


def _commonest(places: Indices, is_earliest: Flags, owners: Indices, texts: int) -> tuple[Indices, Indices]:
    """The first place of each text's commonest repeated n-gram, and how often it stands. The earliest wins a tie."""
    starts = np.flatnonzero(is_earliest)
    firsts, times = places.take(starts), np.diff(starts, append=len(places))
    ranks, best = times * len(owners) - firsts, np.zeros(texts, np.int64)
    np.maximum.at(best, owners.take(firsts), ranks)
    chosen = ranks == best.take(owners.take(firsts))
    return firsts[chosen], times[chosen]


def _end_to_end(places: Indices, n: int) -> tuple[Indices, Indices]:
    """The starts and stops of every nth n-gram of each run of these sorted places. No two overlap."""
    run_starts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
    within_run = ranges(np.zeros_like(run_starts), np.diff(run_starts, append=len(places)))
    starts = places[within_run % n == 0]
    stops = starts + n
    stops[:-1] = np.minimum(stops[:-1], starts[1:])
    return starts, stops
