"""A GGUF and a Hugging Face tokenizer.json, behind one face."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import orjson

from tokenmill import storage
from tokenmill.errors import ModelError, UsageError
from tokenmill.gguf.overrides import Overrides
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import Tokenizer
from tokenmill_worker.tokenizer.keys import TokenizerKeys

_UNUSED_TYPE = 5


class GGUFSide:
    def __init__(self, location: str, overrides: Overrides | None = None) -> None:
        self.name = storage.redact(location)
        self.model = Tokenizer(location, overrides=overrides)
        self.keys = TokenizerKeys(self.model.metadata, self.name)
        self._engine = self.model.engine()
        vocabulary = self.model.vocabulary
        self.tokens = dict(enumerate(_text(text) for text in self.keys.texts()))
        # The converter fills a vocabulary up to the size of the embedding table with these.
        kinds = self.model.metadata.get("tokenizer.ggml.token_type", ())
        self.padding = {token for token, kind in enumerate(kinds) if kind == _UNUSED_TYPE}
        self.added = {_text(text): token for text, token in vocabulary.specials.items()}
        self.roles = {"BOS": vocabulary.bos, "EOS": vocabulary.eos}
        self.prefix, self.suffix = vocabulary.prefix, vocabulary.suffix

    @cached_property
    def merges(self) -> list[str]:
        return list(self.model.metadata.get("tokenizer.ggml.merges", ()))

    def encode(self, texts: Sequence[str]) -> list[list[int] | None]:
        """Ids with control tokens recognised, as Hugging Face does it. None for a text that cannot be tokenized."""
        batch = TextBatch.of([text.encode() for text in texts])
        tokens = self._engine.encode(batch, add_special=False, parse_special=True)
        return [None if index in tokens.refused else tokens.document(index).tolist() for index in range(len(texts))]


class HuggingFaceSide:
    def __init__(self, location: str) -> None:
        self.name = storage.redact(location)
        form = _read_json(location)
        self._tokenizer = _load(form, self.name)
        self.added = {token["content"]: token["id"] for token in form.get("added_tokens") or ()}
        self.tokens = {token: text for text, token in self._tokenizer.get_vocab().items()}
        if marker := form["model"].get("max_input_chars_per_word") and form["model"]["continuing_subword_prefix"]:
            self.tokens = {token: _as_gguf_word_piece(text, marker) for token, text in self.tokens.items()}
        self.tokens |= {token: text for text, token in self.added.items()}
        self.padding: set[int] = set()
        self.merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in form["model"].get("merges", ())]
        self.roles = self._roles(location)

        plain, whole = (self._tokenizer.encode("a", add_special_tokens=added).ids for added in (False, True))
        start = next(place for place in range(len(whole) + 1) if whole[place : place + len(plain)] == plain)
        self.prefix: list[int] = whole[:start]
        self.suffix: list[int] = whole[start + len(plain) :]

    def encode(self, texts: Sequence[str]) -> list[list[int] | None]:
        try:
            return [found.ids for found in self._tokenizer.encode_batch(texts, add_special_tokens=False)]
        except Exception:  # The library has no error class. It fails on an unknown character if it has no token for it.
            return [self.encode([text])[0] for text in texts] if len(texts) > 1 else [None]

    def _roles(self, location: str) -> dict[str, int | None]:
        """tokenizer.json does not say which tokens are BOS and EOS, but the file beside it may."""
        beside = storage.join(storage.absolute(location).rpartition("/")[0], "tokenizer_config.json")
        settings = _read_json(beside) if storage.exists(beside) else {}
        named = {role: settings.get(f"{role.lower()}_token") for role in ("BOS", "EOS")}
        texts = {role: token.get("content") if isinstance(token, dict) else token for role, token in named.items()}
        return {role: self._tokenizer.token_to_id(text) for role, text in texts.items() if isinstance(text, str)}


Side = GGUFSide | HuggingFaceSide


def open_side(location: str, overrides: Overrides | None = None) -> Side:
    """A GGUF, a .json file, or a folder that has a tokenizer.json."""
    if overrides:
        return GGUFSide(location, overrides)
    if storage.name(location).lower().endswith(".json"):
        return HuggingFaceSide(location)
    inside = storage.join(location, "tokenizer.json")
    if not storage.is_remote(location) and storage.exists(storage.absolute(inside)):
        return HuggingFaceSide(inside)
    return GGUFSide(location)


def _load(form: dict[str, Any], name: str) -> Any:
    try:
        import tokenizers
    except ImportError:
        raise UsageError(f"Reading {name} needs the tokenizers package. Run `pip install tokenizers`.") from None
    # Some files ask to cut or pad every text, which is no part of tokenizing it.
    whole_texts = orjson.dumps(form | {"truncation": None, "padding": None}).decode()
    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(whole_texts)
        # Version 1 added this step. transformers, which people who convert models have, still needs version 0.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:
        raise ModelError(f"{name} is not a tokenizer ({error}). Give the model's tokenizer.json.") from None


def _read_json(location: str) -> dict[str, Any]:
    try:
        form = orjson.loads(storage.read(storage.absolute(location)).removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise ModelError(f"{storage.redact(location)} is not JSON ({error}). Download it again.") from None
    if not isinstance(form, dict):
        raise ModelError(f"{storage.redact(location)} is not a JSON object. Give the model's tokenizer.json.")
    return form


def _as_gguf_word_piece(text: str, marker: str) -> str:
    """Hugging Face marks the pieces that continue a word, and a GGUF those that start one."""
    return text.removeprefix(marker) if text.startswith(marker) else f"▁{text}"


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
