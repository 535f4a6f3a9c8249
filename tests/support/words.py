"""Words, signs and n-grams the slow and obvious way: a character at a time, as strings."""

import unicodedata

from tokenmill_worker.text.characters import fold

_WHOLE_WORDS = ("CJK ", "HIRAGANA", "KATAKANA", "BOPOMOFO", "HENTAIGANA", "HANGZHOU", "VERTICAL KANA")
_OTHER_WHOLE_WORDS = "々〆〇〻〼\u3099\u309a"
_WITHOUT_SPACES = ("THAI ", "LAO ", "KHMER ", "MYANMAR ")


def is_sign(unit: str) -> bool:
    return unicodedata.category(unit[0])[0] not in "LNM"


def is_letter(unit: str) -> bool:
    return not is_sign(unit) and unicodedata.name(unit[0], "").startswith(_WITHOUT_SPACES)


def units(text: str) -> list[str]:
    """The words and signs."""
    found, in_word = [], False
    for character in fold(text):
        is_whole = unicodedata.name(character, "").startswith(_WHOLE_WORDS) or character in _OTHER_WHOLE_WORDS
        joins = not (is_sign(character) or is_letter(character) or is_whole)
        if joins and in_word:
            found[-1] += character
        elif character not in " \t\n\v\f\r":
            found.append(character)
        in_word = joins
    return found


def words_of(text: str) -> list[str]:
    return [unit for unit in units(text) if not is_sign(unit)]


def ngram_list(sequence: list[str], n: int) -> list[tuple[str, ...]]:
    """Five letters of a script without spaces are worth a word."""
    worth, found = [1 if is_letter(unit) else 5 for unit in sequence], []
    for start in range(len(sequence)):
        stop, total = start, 0
        while total < 5 * n and stop < len(sequence):
            stop, total = stop + 1, total + worth[stop]
        if total >= 5 * n:
            found.append(tuple(sequence[start:stop]))
    return found


def items_held(items: list[str], documents: list[str], n: int) -> list[dict[int, float]]:
    """For each document, the share that it holds of each item that is not too short."""
    spellings = [_spellings(item, n) for item in items]
    whole = {i: units(item) for i, item in enumerate(items) if not spellings[i] and ngram_list(units(item), n)}
    shares = []
    for document in documents:
        ngrams, joined = set(ngram_list(words_of(document), n)), _spaced(units(document))
        own = {i: max(len(each & ngrams) / len(each) for each in sets) for i, sets in enumerate(spellings) if sets}
        own |= {i: float(_spaced(item) in joined) for i, item in whole.items()}
        shares.append(dict(sorted(own.items())))
    return shares


def _spellings(item: str, n: int) -> list[set[tuple[str, ...]]]:
    """An item's n-grams as it is, and with its signs deleted, apart from underscores or not."""
    bare = "".join(each for each in item if each.isspace() or each == "_" or not is_sign(each))
    return [ngrams for text in (item, bare, bare.replace("_", "")) if (ngrams := set(ngram_list(words_of(text), n)))]


def _spaced(sequence: list[str]) -> str:
    return f" {' '.join(sequence)} "
