"""A tokenizer.json's tokens and their roles, as a `Vocabulary`."""

from collections.abc import Callable, Iterator

import numpy as np

from tokenmill.errors import ModelError
from tokenmill.pieces import Pieces
from tokenmill_worker.tokenizer.huggingface.files import Files
from tokenmill_worker.tokenizer.huggingface.library import Library
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.vocabulary import (
    BYTE,
    CONTROL,
    LSTRIP,
    NORMAL,
    RSTRIP,
    SPACE_MARK,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    Vocabulary,
)

MAX_TOKENS = 1 << 22
# GPT-2 writes a visible byte as the Latin-1 character of that number, and numbers the others from U+0100.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
STAND_INS = {byte: chr(byte) for byte in _VISIBLE}
STAND_INS |= {byte: chr(0x100 + at) for at, byte in enumerate(sorted(set(range(256)) - STAND_INS.keys()))}
_BYTES = {ord(letter): byte for byte, letter in STAND_INS.items()}
# A base model's settings name only the end of a text, though its template ends turns with one of these.
TURN_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"),
    *("<|call|>", "<|return|>"),
)


def steps(stage: Json | None) -> Iterator[Json]:
    """The steps of a normalizer, pre-tokenizer or decoder, without the sequences around them."""
    if stage and stage.get("type") == "Sequence":
        for step in next(value for value in stage.values() if isinstance(value, list)):
            yield from steps(step)
    elif stage:
        yield stage


def model_kind(model: Json) -> str:
    """Old files do not say."""
    guesses = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram"}
    return str(model.get("type") or next((kind for key, kind in guesses.items() if key in model), "WordLevel"))


def merges_of(model: Json) -> list[list[str]]:
    """Old files have each pair as one string."""
    return [pair.split(" ") if isinstance(pair, str) else pair for pair in model.get("merges", ())]


def prepend_scheme(metaspace: Json) -> str:
    return str(metaspace.get("prepend_scheme", "always")) if metaspace.get("add_prefix_space", True) else "never"


def resolve(files: Files, form: Json, library: Library) -> tuple[Vocabulary, list[str]]:
    """The vocabulary, and each token as the file spells it."""
    model = form["model"]
    own = model["vocab"]
    if isinstance(own, list):
        own = {text: token for token, (text, _) in enumerate(own)}
    ids = own | library.added_ids()
    if not 0 < (size := max(ids.values(), default=-1) + 1) <= MAX_TOKENS:
        raise ModelError(f"{files.name} has {size:,} ids, and tokenmill takes 1 to {MAX_TOKENS:,}. Check the file.")
    spell = _speller(form)
    texts, pieces = [f"[PAD{token}]" for token in range(size)], [b""] * size
    attributes = np.full(size, UNUSED, np.uint32)
    attributes[list(ids.values())] = NORMAL
    for text, token in ids.items():
        texts[token], pieces[token] = text, spell(text)
    if model.get("byte_fallback"):
        for byte in range(256):
            if (token := ids.get(f"<0x{byte:02X}>", -1)) >= 0:
                pieces[token], attributes[token] = bytes([byte]), BYTE

    def role(name: str, added: list[int]) -> int | None:
        text = files.settings.named.get(f"{name}_token")
        named = [ids[text]] if text in ids else []
        return next((token for token in named + added + files.numbered.get(name, []) if 0 <= token < size), None)

    bos, eos = role("bos", library.prefix), role("eos", library.suffix[::-1])
    unknown = model["unk_id"] if "unk_id" in model else ids.get(model.get("unk_token"))
    ends = {bos, eos, *library.prefix, *library.suffix}
    if max(library.prefix + library.suffix, default=0) >= size:
        raise ModelError(f"{files.name} adds an id to every text that is not in its vocabulary. Check the file.")
    keeps_spaces, byte_level = keeps_spacing(form), is_byte_level(form)

    def is_spelled_by_model(added: str) -> bool:
        """Gemma's added `▁▁` is two spaces. In byte-level BPE it is plain text, unless merges can give it too."""
        return keeps_spaces and (not byte_level or (added in own and all(ord(letter) in _BYTES for letter in added)))

    specials = {}
    for added in form.get("added_tokens") or ():
        if (token := ids.get(added["content"], -1)) >= 0:
            kind = CONTROL if added.get("special") or token in ends else USER_DEFINED
            strips = LSTRIP * bool(added.get("lstrip")) | RSTRIP * bool(added.get("rstrip"))
            attributes[token] = (UNKNOWN if token == unknown and token not in ends else kind) | strips
            specials[added["content"].encode()] = token
            if not is_spelled_by_model(added["content"]):
                pieces[token] = added["content"].encode()
    stops = {eos, *files.numbered.get("eos", ()), *(specials.get(text.encode()) for text in TURN_ENDS)}
    vocabulary = Vocabulary(
        bos=bos,
        eos=eos,
        sep=None,
        eot=None,
        pad=role("pad", []),
        unknown=unknown,
        prefix=library.prefix,
        suffix=library.suffix,
        adds_space=_adds_space(form),
        adds_space_after_special=any(step["type"] == "Prepend" for step in steps(form.get("normalizer"))),
        specials=dict(sorted(specials.items(), key=lambda special: -len(special[0]))),
        end_of_generation=sorted(token for token in stops if token is not None and 0 <= token < size),
        attribute_data=attributes.tobytes(),
        pieces=Pieces.of(pieces),
    )
    return vocabulary, texts


def bytes_of(text: str) -> bytes:
    """What a byte-level token stands for."""
    try:
        return text.translate(_BYTES).encode("latin-1")
    except UnicodeEncodeError:
        return text.encode()


def _all_steps(form: Json) -> list[Json]:
    return [step for stage in ("normalizer", "pre_tokenizer") for step in steps(form.get(stage))]


def is_byte_level(form: Json) -> bool:
    return bool(form["model"].get("byte_level")) or any(step["type"] == "ByteLevel" for step in _all_steps(form))


def keeps_spacing(form: Json) -> bool:
    """Whether the tokens spell the spaces of a text, and do not only say where its words start or end."""
    return not _marks_words(form) and not form["model"].get("end_of_word_suffix")


def _marks_words(form: Json) -> bool:
    """Whether spaces are dropped, and the tokens say instead where a word starts."""
    return bool(form["model"].get("continuing_subword_prefix")) or model_kind(form["model"]) == "WordLevel"


def _speller(form: Json) -> Callable[[str], bytes]:
    inner, last = (form["model"].get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix"))
    marks = [step.get("replacement", SPACE_MARK) for step in _all_steps(form) if step["type"] == "Metaspace"]
    plain: Callable[[str], bytes] = bytes_of
    if not is_byte_level(form):
        mark = " " if _marks_words(form) else next(iter(marks), SPACE_MARK)
        plain = lambda text: text.replace(mark, " ").encode()  # noqa: E731
    if last:
        return lambda text: plain(text.removesuffix(last)) + b" " * text.endswith(last)
    if _marks_words(form):
        return lambda text: plain(text[len(inner) :]) if inner and text.startswith(inner) else b" " + plain(text)
    return plain


def _adds_space(form: Json) -> bool:
    def adds(step: Json) -> bool:
        if step["type"] == "Metaspace":
            return prepend_scheme(step) != "never"
        return step["type"] == "Prepend" or (step["type"] == "ByteLevel" and bool(step.get("add_prefix_space")))

    return _marks_words(form) or any(map(adds, _all_steps(form)))
