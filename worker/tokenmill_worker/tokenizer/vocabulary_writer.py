"""Write a vocabulary-only GGUF, and check it with llama.cpp before anyone gets it."""

import os
import re
import tempfile
from collections.abc import Sequence

from tokenmill import gguf, storage
from tokenmill.errors import ModelError, UsageError
from tokenmill.gguf.overrides import Overrides
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer.gguf.model import GGUFModel
from tokenmill_worker.tokenizer.tokenizer import ModelTokenizer

_PADDING = re.compile(r"\[PAD\d+\]")


def write_vocab(
    location: str,
    out: str,
    *,
    tokens: Sequence[str] = (),
    control_tokens: Sequence[str] = (),
    overrides: Overrides | None = None,
) -> ModelTokenizer:
    """Returns the model that was written. New tokens get the next ids, `tokens` first."""
    source = ModelTokenizer(location, overrides=overrides)
    if not isinstance(source.model, GGUFModel):
        raise UsageError(f"{storage.redact(location)} is no GGUF. Convert it with llama.cpp's convert_hf_to_gguf.py.")
    _check_destination(location, out)
    for text in (*tokens, *control_tokens):
        _check_new(source, text)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "vocabulary.gguf")
        first = _first_free_id(source)
        gguf.write_vocabulary(
            source.metadata, path, add_tokens=tokens, add_control_tokens=control_tokens, first_id=first
        )
        written = ModelTokenizer(GGUFModel(out, gguf.read_metadata(path)))
        for token, text in enumerate((*tokens, *control_tokens), start=first):
            _check_whole(written, text, token, control=text in control_tokens)
        storage.write(storage.absolute(out), storage.read(path))
    return written


def _first_free_id(model: ModelTokenizer) -> int:
    """The id that transformers gives a new token. The converter pads a vocabulary to its model's embedding table."""
    tokens = model.metadata["tokenizer.ggml.tokens"]
    end = len(tokens)
    while end and _PADDING.fullmatch(str(tokens[end - 1])):
        end -= 1
    return end


def _check_destination(location: str, out: str) -> None:
    if not storage.exists(storage.absolute(out)):
        return
    try:
        replaceable = not gguf.read_metadata(out).tensors
    except ModelError:
        replaceable = False
    if not replaceable or os.path.realpath(storage.absolute(out)) == os.path.realpath(storage.absolute(location)):
        what = "is the model itself" if replaceable else "exists and is not a vocabulary-only GGUF"
        raise UsageError(f"{storage.redact(out)} {what}. Choose another --out.")


def _check_new(model: ModelTokenizer, text: str) -> None:
    if not text or "\0" in text or text.encode(errors="replace").decode() != text:
        raise UsageError(f"{text!r} cannot be a token. Give UTF-8 text that is not empty.")
    # By its piece, since a vocabulary spells " the" as "Ġthe" or "▁the".
    if (token := model.vocabulary.token_id(text)) is not None:
        raise ModelError(f"{text!r} is already token {token}. Leave it out.")


def _check_whole(model: ModelTokenizer, text: str, token: int, *, control: bool) -> None:
    if model.vocabulary.is_control(token) != control:
        kind, flag = ("an ordinary", "--add-token") if control else ("a control", "--add-control-token")
        raise ModelError(f"llama.cpp makes {text!r} {kind} token, whatever the file says. Add it with {flag}.")
    ids = model.reference.encode(TextBatch.of([text.encode()]), add_special=False, parse_special=control).ids.tolist()
    if ids != [token]:
        raise ModelError(f"llama.cpp would not keep {text!r} whole in this vocabulary: it gives {ids}. Leave it out.")
