"""Cut a text on which two tokenizers differ down to a short one, and find the likely cause by experiment."""

import unicodedata
from collections.abc import Callable, Collection
from functools import partial

from tokenmill_worker.compare.sides import GGUFSide, Side

_MAX_TRIALS = 1000
_SHORT = 32


def _without(text: str, *categories: str) -> str:
    return "".join(letter for letter in text if unicodedata.category(letter) not in categories or letter in "\t\n\r")


_NORMAL_FORMS: dict[str, Callable[[str], str]] = {
    "strips accents": lambda text: unicodedata.normalize("NFC", _without(unicodedata.normalize("NFD", text), "Mn")),
    "composes characters (NFC)": partial(unicodedata.normalize, "NFC"),
    "folds compatibility characters (NFKC)": partial(unicodedata.normalize, "NFKC"),
    "lowers the case": str.lower,
    "decomposes characters (NFD)": partial(unicodedata.normalize, "NFD"),
    "drops control and unassigned characters": lambda text: _without(text, "Cc", "Cf", "Cn", "Co"),
    "trims or merges white space": lambda text: " ".join(text.split()),
}


def shrink(text: str, differs: Callable[[str], bool]) -> str:
    """Remove ever smaller stretches for as long as the difference stays."""
    step, trials = len(text) // 2, 0
    while step and trials < _MAX_TRIALS:
        start, before = 0, text
        while start < len(text) and trials < _MAX_TRIALS:
            shorter = text[:start] + text[start + step :]
            trials += 1
            if shorter and differs(shorter):
                text = shorter
            else:
                start += step
        step = step // 2 or int(text != before)
    # Half an added token is other text, so that loop cannot remove one that has nothing to do with the difference.
    ends = (end for size in range(1, min(len(text), _SHORT)) for end in (text[:size], text[-size:]))
    return next(filter(differs, ends), text)


def likely_cause(text: str, first: Side, second: Side, changed_ids: Collection[int]) -> str:
    ids = {side: _ids(side, text) for side in (first, second)}
    if cause := _added_token(text, ids):
        return cause
    if any(token in changed_ids for side in ids for token in ids[side]):
        return "the vocabularies differ"
    for change, form in _NORMAL_FORMS.items():
        blind = [side for side in ids if _ids(side, form(text)) == ids[side]]
        if len(blind) == 1:
            return f"normalisation: only {blind[0].name} {change}"
    for side, other in ((first, second), (second, first)):
        if ids[side] == _ids(other, f" {text}"):
            return f"only {side.name} puts a space before the text (tokenizer.ggml.add_space_prefix)"
    return _splitting(text, first, second)


def _added_token(text: str, ids: dict[Side, list[int]]) -> str | None:
    for side, other in (tuple(ids), tuple(ids)[::-1]):
        for spelling, token in side.added.items():
            if token not in ids[side] or spelling not in text:
                continue
            if not any(other.tokens.get(found) == spelling for found in ids[other]):
                return f"added token: only {side.name} keeps it whole"
            if token not in ids[other]:
                return None
            place = "before" if text.endswith(spelling) else "after"
            return f"space {place} an added token: one side adds or strips it, and the other does not"
    return None


def _splitting(text: str, first: Side, second: Side) -> str:
    keys = [side.keys for side in (first, second) if isinstance(side, GGUFSide)]
    for side in (first, second):
        if isinstance(side, GGUFSide) and side.keys.kind == "gpt2" and side.keys.pre in ("", "default"):
            return f"missing pre-tokenizer name: {side.name} has none in tokenizer.ggml.pre. Convert the model again"
    if len(keys) == 1 and keys[0].kind == "bert" and len(text) > 100:
        return "a very long word: Hugging Face's WordPiece makes it one unknown token, and llama.cpp's has no limit"
    if any(found.kind != "gpt2" for found in keys):
        return "unknown: the two cut this text into other pieces"
    names = list(dict.fromkeys(repr(found.pre) for found in keys))
    if len(names) == 2:
        return f"the pre-tokenizer names differ: tokenizer.ggml.pre is {names[0]} and {names[1]}"
    if first.merges != second.merges:
        return "the merges differ"
    return f"pre-tokenizer: the name {names[0]} in tokenizer.ggml.pre is wrong, or llama.cpp cuts this its own way"


def _ids(side: Side, text: str) -> list[int]:
    return side.encode([text])[0] or []
