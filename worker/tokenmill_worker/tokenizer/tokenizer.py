"""The one object that turns documents into ids and back, for workers and for users' programs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import filterfalse
from operator import index
from typing import TYPE_CHECKING, Any

from tokenmill import storage
from tokenmill.documents import Chat, Trusted, check_documents, check_id_list, id_lists, mend
from tokenmill.errors import InputError, ModelError, UsageError
from tokenmill.gguf import Metadata
from tokenmill.gguf.overrides import Overrides
from tokenmill.jobs import CountSpec, TokenizeSpec
from tokenmill.lazy import lazy
from tokenmill.models import model_location
from tokenmill.results import Chunk, PackedTokens, Texts, Tokens
from tokenmill.wording import option
from tokenmill_worker import _core
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.answers import check, for_caller, interleave
from tokenmill_worker.tokenizer.batches import decode_lists, encode_texts
from tokenmill_worker.tokenizer.chunks import Cutter, NoRoomError
from tokenmill_worker.tokenizer.engines import Audited, pack
from tokenmill_worker.tokenizer.engines.base import Engine, Reference, no_shortcut
from tokenmill_worker.tokenizer.engines.certify import certify
from tokenmill_worker.tokenizer.engines.native import UnsupportedError
from tokenmill_worker.tokenizer.model import Flaw, Model, Source
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.offsets import encode_with_offsets
from tokenmill_worker.tokenizer.opening import open_model, source_and_overrides
from tokenmill_worker.tokenizer.shortcuts import Shortcuts
from tokenmill_worker.tokenizer.streams import LibraryStream, PieceStream
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer.chat import ChatEncoder, SmallChats

_KEPT_OVERRIDDEN = 2
_OPTIONS = set(TokenizeSpec.__struct_fields__) - {"model", "documents", "out", "overwrite", "run"}


class ModelTokenizer:
    """A model with its engines. Users reach it through `tokenmill.Tokenizer`, which documents the calls they share."""

    def __init__(self, model: Any, *, overrides: Overrides | None = None) -> None:
        is_open = isinstance(model, Model)
        source, self._overrides = source_and_overrides(model.location if is_open else model, overrides)
        self.model: Model = model if is_open else open_model(source, overrides=self._overrides)
        self.location = source if isinstance(source, str) else self.model.location
        self.chat_templates = self.model.chat_templates
        self._source = self.model.hub or (model_location(source) if isinstance(source, str) else source)
        override = self.model.overridden
        self._overridden = lru_cache(_KEPT_OVERRIDDEN)(lambda pairs: ModelTokenizer(override(dict(pairs))))
        self._has_warned = False
        # Each answers the usual call in one step, or gives None. The first call that takes the long way sets it.
        self.quick_encode: Callable[[object, bool, bool, bool], Any] = no_shortcut
        self.quick_parts: Callable[[Any, bool], list[int] | None] = lambda parts, add_special: None
        self.quick_decode: Callable[[object], str | None] = lambda ids: None
        self.quick_decode_skipping: Callable[[object], str | None] = lambda ids: None
        self._whole_pieces: dict[int, str] = {}
        # A worker's model is loaded by its first job, whose overrides may mend it.
        if not is_open:
            self.engine()
            self.model.spares_threads = True

    def __repr__(self) -> str:
        return f"<Tokenizer of {storage.redact(self.location)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._source, tuple(self._overrides.items()), self.fingerprint)

    def encode(self, document: Any, add_special: bool = True, parse_special: bool = False, **options: Any) -> list[int]:
        ids: list[int] | None = None
        if isinstance(document, Chat):
            spec = self._spec(TokenizeSpec, [], options) if options else self._usual_spec
            if spec.engine == "auto" and not spec.offsets:
                tokenizer = self.overridden(spec.overrides) if options else self
                parts = tokenizer._chats.parts(spec, document, add_special)
                ids = None if parts is None else tokenizer._shortcuts.encode_parts(parts, False)
        elif not options and type(document) is list:
            self.quick_parts = self._shortcuts.encode_parts
            ids = self.quick_parts(document, add_special)
        elif not options:
            ids = self.quick_encode(document, add_special, parse_special, False)
        if ids is not None:
            return ids
        options |= {"add_special": add_special, "parse_special": parse_special}
        spec = self._spec(TokenizeSpec, [document], options)
        tokens: list[int] = check(self.overridden(spec.overrides).tokenize(spec, masks=False)).ids.tolist()
        return tokens

    def encode_batch(self, documents: Iterable[Any], *, threads: int | None = None, **options: Any) -> Tokens:
        spec = self._spec(TokenizeSpec, documents, options)
        tokenizer = self.overridden(spec.overrides)
        tokens = check(tokenizer.tokenize(spec, threads=threads))
        return Tokens(for_caller(spec, tokens, tokenizer.vocabulary, tokenizer.flaw))

    @lazy
    def empty_batch(self) -> PackedTokens:
        """What every plain batch has besides its ids."""
        spec = self._usual_spec
        return for_caller(spec, self.tokenize(spec), self.vocabulary, self.flaw)

    def count(self, document: Any, add_special: bool = True, parse_special: bool = False, **options: Any) -> int:
        if not isinstance(document, str):
            return len(self.encode(document, add_special, parse_special, **options))
        count: int | None = None if options else self.quick_encode(document, add_special, parse_special, True)
        if count is None:
            return self.count_batch([document], add_special=add_special, parse_special=parse_special, **options)[0]
        return count

    def count_batch(self, documents: Iterable[Any], *, threads: int | None = None, **options: Any) -> list[int]:
        spec = self._spec(CountSpec, documents, options)
        lengths: list[int] = check(self.overridden(spec.overrides).tokenize(spec, threads=threads)).lengths.tolist()
        return lengths

    def decode(self, ids: Iterable[int], skip_special: bool = False) -> str:
        text = None if skip_special else self.quick_decode(ids)
        if text is None and self.model.library_decoder is None:
            self.quick_decode = self.vocabulary.decoder.to_text
            if skip_special:
                self.quick_decode_skipping = self.vocabulary.text_without_controls
        return self.decode_batch([ids], skip_special=skip_special)[0] if text is None else text

    def decode_batch(
        self, documents: Iterable[Iterable[int]], *, skip_special: bool = False, threads: int | None = None
    ) -> Texts:
        vocabulary, library, raw = self.vocabulary, self.model.library_decoder, []
        lists: Iterable[list[Any]] = id_lists(documents)
        if skip_special:
            is_control = vocabulary.controls.__contains__
            lists = [list(filterfalse(is_control, check_id_list(ids, at))) for at, ids in enumerate(lists)]
        lists = list(lists)
        decoded = [None] * len(lists) if library else decode_lists(vocabulary.decoder, lists, threads)
        for at, (ids, data) in enumerate(zip(lists, decoded, strict=True)):
            if data is None:
                checked = [vocabulary.check(token, f"Document {at}: ") for token in check_id_list(ids, at)]
                data = library(checked).encode() if library else vocabulary.decode(checked)
            raw.append(data)
        return Texts(raw)

    def stream(self, *, skip_special: bool = False) -> PieceStream | LibraryStream:
        vocabulary, library = self.vocabulary, self.model.library_decoder
        skipped = vocabulary.controls if skip_special else frozenset()
        if library is None:
            return PieceStream(vocabulary, self._whole_pieces, skipped)
        return LibraryStream(vocabulary, library, skipped)

    def render(self, chat: Chat, **options: Any) -> str:
        if not isinstance(chat, Chat):
            raise UsageError(f"Only a Chat can be rendered, not a {type(chat).__name__}. Wrap messages in Chat().")
        spec = self._spec(TokenizeSpec, [], options) if options else self._usual_spec
        try:
            return self.overridden(spec.overrides)._chats.render(spec, chat)
        except InputError as error:
            raise InputError(f"The chat cannot be rendered: {error.message.rstrip('.')}.") from None

    def offsets(
        self, document: Any, add_special: bool = True, parse_special: bool = False, **options: Any
    ) -> list[tuple[int, int]]:
        if not options and (spans := self._shortcuts.offsets(document, add_special, parse_special)) is not None:
            return spans
        options |= {"add_special": add_special, "parse_special": parse_special}
        return self.encode_batch([document], offsets=True, **options).offsets(0)

    def piece(self, token: int) -> bytes:
        return self.vocabulary.decoder.piece(token) or self.vocabulary.piece(token)

    def token_id(self, text: str | bytes) -> int | None:
        if not isinstance(text, str | bytes):
            raise UsageError(f"A token's text is a str or bytes, not a {type(text).__name__}.")
        return self.vocabulary.token_id(text)

    def truncate(self, text: str, max_length: int, **options: Any) -> str:
        return text[: self._cutter(text, max_length, 0, options).end(text, 0, 4 * max_length)]

    def chunks(self, text: str, max_length: int, *, overlap: int = 0, **options: Any) -> list[Chunk]:
        try:
            return list(self._cutter(text, max_length, overlap, options).chunks(text))
        except NoRoomError as error:
            raise UsageError(f"The text's {error}. Raise {option('max_length')}.") from None

    @lazy
    def metadata(self) -> Metadata:
        vocabulary = self.vocabulary
        self.model.metadata.tokenizer = {
            "bos_token_id": vocabulary.bos,
            "eos_token_id": vocabulary.eos,
            "add_bos_token": bool(vocabulary.prefix),
            "add_eos_token": vocabulary.suffix == [vocabulary.eos],
            "prefix": vocabulary.prefix,
            "suffix": vocabulary.suffix,
            "fingerprint": self.fingerprint,
        }
        return self.model.metadata

    # What follows is for workers and commands only.

    @property
    def vocabulary(self) -> Vocabulary:
        return self.model.vocabulary

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    def overridden(self, overrides: Overrides) -> "ModelTokenizer":
        """The tokenizer for a job's `overrides`. It is made from the header in memory, so no file is read again."""
        return self._overridden(tuple(overrides.items())) if overrides else self

    @lazy
    def flaw(self) -> str | None:
        """What is wrong with the vocabulary as published, and how to mend it. A log has readers of each interface."""
        if (flaw := self.model.flaw()) is None:
            return None
        return self._describe(flaw, f"--set {flaw.key}={flaw.likely} (`overrides` in Python and HTTP)")

    def refuse_flaw(self) -> None:
        """Call this before making a dataset with the vocabulary."""
        if (flaw := self.model.flaw()) is not None:
            raise ModelError(self._describe(flaw, option("overrides", {flaw.key: flaw.likely})))

    def tokenize(self, spec: TokenizeSpec, *, masks: bool = True, threads: int | None = 1) -> Documents:
        """A small job's documents, with the reason for each that was refused.

        Without `masks`, as for a count, a chat's mask is all zeros, and no chat is refused for want of one.
        """
        engine = self.engine(spec.engine)
        if not self._has_warned:
            self._warn(spec.engine)
        if spec.engine == "auto":
            self.quick_encode = getattr(engine, "encode_text", no_shortcut)
        options: Any = {"add_special": spec.add_special, "parse_special": spec.parse_special}
        if not spec.offsets and (plain := encode_texts(engine, spec.documents, threads=threads, **options)) is not None:
            return plain
        chats: dict[int, Chat] = {}
        forged: dict[int, str] = {}
        if joined := _core.join_texts(spec.documents):
            batch = TextBatch(*joined)
        else:
            chats = {at: mend(item) for at, item in enumerate(spec.documents) if isinstance(item, Chat)}
            forged = self._forged_turns(spec)
            # An empty text holds the place of each of these, so that an error counts documents as the caller does.
            held = ["" if isinstance(item, Chat) or at in forged else item for at, item in enumerate(spec.documents)]
            batch = pack(held, self.vocabulary)
        if spec.offsets:
            if chats:
                raise UsageError(f"Document {min(chats)} is a chat, which has no text for offsets to count in.")
            tokens = encode_with_offsets(engine, self.engine(), batch, self.model, **options)
        else:
            tokens = engine.encode(batch, **options)
        if chats:
            masks = masks and not isinstance(spec, CountSpec)
            encoded = self._chats.encode(engine, spec, list(chats.values()), masks=masks)
            tokens = interleave(tokens, encoded, list(chats))
        return replace(tokens, refused=tokens.refused | forged) if forged else tokens

    def engine(self, choice: str = "auto") -> Engine:
        if choice == "auto":
            return self.reference if isinstance(self._native, str) else self._native
        reference = self.reference
        if choice == reference.name:
            return reference
        if choice != "native":
            raise UsageError(f"There is no engine {choice!r} for this model. Choose auto, native or {reference.name}.")
        if isinstance(self._native, str):
            name = storage.redact(self.location)
            raise ModelError(
                f"{name} cannot use the native engine: {self._native}. Use {option('engine', reference.name)}."
            )
        return self._native

    def shortcut(self) -> Callable[[object, bool, bool, bool], Any]:
        """`quick_encode`, for a caller that has its own long way."""
        self.count_batch([])
        return self.quick_encode

    def quick_lists(
        self, texts: list[Any], *, parse_special: bool, threads: int | None = None
    ) -> list[list[int]] | None:
        """Each text's ids, with nothing added. None unless all are `str`s that the native engine takes."""
        if len(texts) == 1 and (ids := self.quick_encode(texts[0], False, parse_special, False)) is not None:
            return [ids]
        engine: Any = self.engine()
        tokens = encode_texts(engine, texts, add_special=False, parse_special=parse_special, threads=threads)
        return None if tokens is None or tokens.refused else engine.to_lists(tokens.ids, tokens.offsets)

    def audited(self, choice: str = "auto", fraction: float | None = None) -> Audited:
        """The engine for one shard of a dataset, which is never made from a flawed vocabulary."""
        self.refuse_flaw()
        return Audited(self.reference, self.engine(choice), fraction)

    @property
    def reference(self) -> Reference:
        return self.model.reference

    @property
    def fallback_reason(self) -> str | None:
        """Why `auto` is the reference engine for this model, or None if it is the native one."""
        return self._native if isinstance(self._native, str) else None

    def chat_encoder(self, **options: Any) -> "ChatEncoder":
        from tokenmill_worker.tokenizer.chat import ChatEncoder

        return ChatEncoder(self.model, **options)

    def cutter(self, room: int, overlap: int, **options: Any) -> Cutter:
        """Cuts texts to `room` tokens, not counting BOS and EOS."""
        # Naming the engine that is used anyway would make each count take the long way.
        if self.engine(options.get("engine", "auto")) is self.engine():
            options.pop("engine", None)
        options.pop("add_special", None)
        parse_special = options.pop("parse_special", False)

        def count(text: str) -> int:
            quick: int | None = None if options else self.quick_encode(text, False, parse_special, True)
            return self.count(text, False, parse_special, **options) if quick is None else quick

        def surplus(text: str) -> tuple[int, int]:
            ids = self.encode(text, False, parse_special, **options)[room:]
            return len(ids), len(self.vocabulary.decoder.to_text(ids) or "")

        return Cutter(count, room, overlap, surplus=surplus)

    def added(self, *, add_special: bool, chat: bool) -> tuple[list[int], list[int]]:
        """The ids that go before and after each document. A chat's template ends it."""
        vocabulary = self.vocabulary
        return vocabulary.prefix if add_special else [], vocabulary.suffix if add_special and not chat else []

    def end_token(self, text: str | None) -> int:
        """The token that `--eos-token` names, or without one the model's EOS."""
        token = self.vocabulary.eos if text is None else self.vocabulary.token_id(text)
        if token is not None:
            return token
        if text is None:
            raise ModelError(f"The model has no EOS token to append. Name a token with {option('eos_token')}.")
        raise UsageError(f"{option('eos_token', text)} is not one token of this model. Check its spelling.")

    @lazy
    def _native(self) -> Engine | str:
        try:
            engine = self.model.native()
        except UnsupportedError as error:
            return str(error)
        # Another processor or library that shares the cache runs other code, so it reaches its own verdict.
        name = ".".join(
            filter(None, (self.fingerprint, self.model.library_build, _core.instruction_sets()[0], "verdict"))
        )
        return cached(name, str, lambda: certify(engine, self.reference, self.vocabulary) or "") or engine

    def _spec(self, kind: type[TokenizeSpec], documents: Iterable[Any], options: dict[str, Any]) -> TokenizeSpec:
        if unknown := options.keys() - _OPTIONS:
            raise UsageError(f"There is no option {min(unknown)!r}. The options are {', '.join(sorted(_OPTIONS))}.")
        return kind(model=self.location, documents=check_documents(documents), **options)

    @lazy
    def _usual_spec(self) -> TokenizeSpec:
        return self._spec(TokenizeSpec, [], {})

    def _cutter(self, text: str, max_length: int, overlap: int, options: dict[str, Any]) -> Cutter:
        if not isinstance(text, str):
            raise UsageError(f"Only a str can be cut, not a {type(text).__name__}.")
        added = self.count("", **options)
        if index(max_length) < added:
            raise UsageError(
                f"{option('max_length')} must be at least {added}, for the ids that the model adds, not {max_length}."
            )
        return self.cutter(max_length - added, index(overlap), **options)

    @lazy
    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(self.model, self.shortcut(), self.encode)

    @lazy
    def _chats(self) -> "SmallChats":
        from tokenmill_worker.tokenizer.chat import SmallChats

        return SmallChats(self.model)

    def _forged_turns(self, spec: TokenizeSpec) -> dict[int, str]:
        """The reason to refuse each document that has trusted parts, and spells a turn marker outside them."""
        mixed = {
            at: document
            for at, document in enumerate(spec.documents)
            if isinstance(document, list) and any(isinstance(part, Trusted) for part in document)
        }
        return self._chats.forged_turns(spec, mixed) if mixed and not spec.parse_special else {}

    def _describe(self, flaw: Flaw, mend: str) -> str:
        return (
            f"{storage.redact(self.location)} {flaw.cause}. Most likely {mend} mends it. "
            f"The value {flaw.current} keeps the ids that llama.cpp gives."
        )

    def _warn(self, choice: str) -> None:
        self._has_warned = True
        reason = choice == "auto" and self.fallback_reason
        for warning in filter(None, (self.flaw, reason and f"Using the {self.reference.name} engine: {reason}.")):
            import logging

            logging.getLogger(__name__).warning("%s", warning)


@lru_cache(4)
def _reopen(source: str | Source, overrides: tuple[tuple[str, Any], ...], fingerprint: str) -> ModelTokenizer:
    """Cached, since a pool of processes unpickles its function's tokenizer for every task."""
    tokenizer = ModelTokenizer(source, overrides=dict(overrides))
    if tokenizer.fingerprint != fingerprint:
        name = storage.redact(tokenizer.location)
        raise ModelError(f"{name} has changed since its tokenizer was pickled. Open it again.")
    return tokenizer
