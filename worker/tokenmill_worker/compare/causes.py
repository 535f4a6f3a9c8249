"""Cut a text on which two tokenizers differ down to a short one, and find the likely cause by experiment."""

import unicodedata
from collections.abc import Callable, Collection
from functools import partial

from tokenmill_worker.compare.sides import Side, TransformersSide
from tokenmill_worker.tokenizer.huggingface.vocabulary import steps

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
    if cause := _rebuilt(first, second):
        return cause
    for side, other in ((first, second), (second, first)):
        if side.keys and other.files and (cause := _habit(text, side, other, ids[side], ids[other])):
            return cause
    for change, form in _NORMAL_FORMS.items():
        blind = [side for side in ids if _ids(side, form(text)) == ids[side]]
        if len(blind) == 1:
            return f"normalisation: only {blind[0].name} {change}"
    for side, other in ((first, second), (second, first)):
        if ids[side] == _ids(other, f" {text}"):
            return f"only {side.name} puts a space before the text (tokenizer.ggml.add_space_prefix)"
    return _splitting(first, second)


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


def _rebuilt(first: Side, second: Side) -> str | None:
    """The steps of tokenizer.json that transformers changed."""
    if not isinstance(second, TransformersSide):
        return None
    for stage in ("normalizer", "pre_tokenizer"):
        ours, theirs = ([step["type"] for step in steps(side.form.get(stage))] for side in (first, second))
        if ours != theirs:
            before, after = (", ".join(kinds) or "nothing" for kinds in (ours, theirs))
            return f"transformers rebuilds the tokenizer: its {stage} is {after}, and the file's is {before}"
    return None


def _habit(text: str, gguf: Side, original: Side, ours: list[int], theirs: list[int]) -> str | None:
    """The known ways in which llama.cpp differs from tokenizers, however well the model was converted."""
    assert gguf.keys
    kind, vocabulary = gguf.keys.kind, gguf.vocabulary
    categories = {unicodedata.category(letter) for letter in text}
    unknown = original.vocabulary.unknown
    if unknown != vocabulary.unknown and [vocabulary.unknown if each == unknown else each for each in theirs] == ours:
        return f"the unknown token differs: mend {gguf.name} with --set tokenizer.ggml.unknown_token_id={unknown}"
    if kind == "bert":
        return _wordpiece(text, gguf, original, categories)
    if kind == "t5":
        if sorted(ours) == sorted(theirs):
            return "Unigram tie: two ways to cut this text score the same, and the libraries choose differently"
        if any(original.vocabulary.is_control(token) and token != unknown for token in theirs):
            return "Unigram: tokenizers makes a control token out of text that normalises to its spelling"
        if _ids(gguf, plain := " ".join(text.split())) == _ids(original, plain):
            return "normalisation: the two treat rare white space, or that at the ends of a text, differently"
        if any(category[0] in "MC" for category in categories) or not unicodedata.is_normalized("NFKC", text):
            return "normalisation: tokenizers applies SentencePiece's rules to whole graphemes, and llama.cpp to bytes"
        return None
    if "Cn" in categories:
        return "Unicode version: llama.cpp has the character classes of Unicode 15.1, and tokenizers has later ones"
    if kind == "gpt2" and (lost := [byte for byte in text.encode() if vocabulary.token_id(bytes([byte])) is None]):
        return (
            f"dropped byte: no token stands for 0x{lost[0]:02x}, which tokenizers drops before merging, llama.cpp after"
        )
    return None


def _wordpiece(text: str, gguf: Side, original: Side, categories: set[str]) -> str | None:
    def agree(changed: str) -> bool:
        return _ids(gguf, text) == _ids(original, changed)

    if len(text) > 100:
        return "a very long word: Hugging Face's WordPiece makes it one unknown token, and llama.cpp's has no limit"
    if text != text.lower() and agree(text.lower()):
        return f"WordPiece: only {gguf.name} lowers the case (tokenizer.ggml.normalizer.lowercase)"
    if categories & {"Mc", "Me"} and agree(_without(text, "Mc", "Me")):
        return "WordPiece: llama.cpp drops Indic vowel signs and other spacing marks, which tokenizers keeps"
    parts = unicodedata.normalize("NFD", text)
    if parts != text or "Mn" in categories:
        bases = _without("".join(unicodedata.normalize("NFD", letter)[0] for letter in text), "Mn", "Mc", "Me")
        if agree(bases) and _ids(original, _without(parts, "Mn")) != _ids(original, text):
            return f"WordPiece: only {gguf.name} strips accents (tokenizer.ggml.normalizer.strip_accents)"
        return "WordPiece: llama.cpp keeps only the first part of a composed character, such as a Hangul syllable"
    if "\u2581" in text:
        return "WordPiece: llama.cpp takes U+2581 in a text for the mark that starts a word"
    if not text.isascii() or "Cc" in categories:
        return "WordPiece: the two class a character differently, as space, punctuation, control or letter"
    return None


def _splitting(first: Side, second: Side) -> str:
    keys = [side.keys for side in (first, second) if side.keys]
    for side in (first, second):
        if side.keys and side.keys.kind == "gpt2" and side.keys.pre in ("", "default"):
            return f"missing pre-tokenizer name: {side.name} has none in tokenizer.ggml.pre. Convert the model again"
    if any(found.kind != "gpt2" for found in keys):
        return "unknown: the two cut this text into other pieces"
    names = list(dict.fromkeys(repr(found.pre) for found in keys))
    if len(names) == 2:
        return f"the pre-tokenizer names differ: tokenizer.ggml.pre is {names[0]} and {names[1]}"
    if first.merges != second.merges:
        return "the merges differ"
    if not keys:
        stages = (stage for stage in ("pre_tokenizer", "normalizer") if first.form.get(stage) != second.form.get(stage))
        return f"the two have other settings in their {next(stages, 'model')}"
    return f"pre-tokenizer: the name {names[0]} in tokenizer.ggml.pre is wrong, or llama.cpp cuts this its own way"


def chat_cause(first: Side, second: Side, texts: tuple[str, str], ids: tuple[list[int], list[int]]) -> str:
    """Why a chat gets other ids, if not because its text does."""
    if texts[0] != texts[1]:
        if first.tokenizer.chat_templates != second.tokenizer.chat_templates:
            return "the chat templates differ"
        return "one template gives two texts: BOS or EOS differ, or the messages reach it in another form"
    for side, own, other in ((first, *ids), (second, *ids[::-1])):
        if side.prefix and own == side.prefix + other:
            return f"BOS: the template writes none, and only {side.name} adds one"
    return "control token: a message spells one, which tokenmill keeps as text and transformers does not"


def _ids(side: Side, text: str) -> list[int]:
    return side.encode([text])[0] or []
