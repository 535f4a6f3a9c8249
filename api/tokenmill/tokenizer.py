"""A model's tokenizer in your own process. The work is done by the worker package, which `_Backend` stands for."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Protocol, SupportsIndex, TypedDict, TypeVar, Unpack

from tokenmill.documents import Chat, Trusted
from tokenmill.gguf import Metadata
from tokenmill.gguf.overrides import Overrides
from tokenmill.jobs import EngineChoice
from tokenmill.plugin import worker_module
from tokenmill.results import Chunk, OneDocument, PackedTokens, Texts, Tokens

Original = TypeVar("Original")
# NumPy's integers are ids too.
Ids = Iterable[SupportsIndex]
Document = str | Chat | Trusted | Iterable[str | SupportsIndex | Trusted]


class ChatOptions(TypedDict, total=False):
    #: Jinja text, or the name of one of the model's templates.
    chat_template: str | None
    #: More variables for the template.
    template_vars: dict[str, Any]
    #: Keys of a GGUF to change for this call.
    overrides: Overrides


class Options(ChatOptions, total=False):
    #: "native" insists on tokenmill's core, and the name of the model's own library on that library.
    engine: EngineChoice


class Stream(Protocol):
    """Decodes ids as they come. All its answers, joined, are `decode` of all the ids."""

    def push(self, token: int) -> str:
        """The whole characters that this id adds, which may be none."""

    def end(self) -> str:
        """What was still held back. The stream can then take a new text."""


class _Vocabulary(Protocol):
    bos: int | None
    eos: int | None
    pad: int | None
    end_of_generation: list[int]
    size: int


class _Backend(Protocol):
    location: str
    chat_templates: dict[str, str]
    metadata: Metadata
    vocabulary: _Vocabulary
    # Each answers the usual call in one step, or gives None.
    quick_encode: Callable[[object, bool, bool, bool], Any]
    quick_parts: Callable[[Any, bool], list[int] | None]
    quick_decode: Callable[[object], str | None]
    quick_decode_skipping: Callable[[object], str | None]
    empty_batch: PackedTokens

    def encode(self, document: Any, add_special: bool, parse_special: bool, **options: Any) -> list[int]: ...
    def count(self, document: Any, add_special: bool, parse_special: bool, **options: Any) -> int: ...
    def encode_batch(self, documents: Iterable[Any], **options: Any) -> Tokens: ...
    def count_batch(self, documents: Iterable[Any], **options: Any) -> list[int]: ...
    def offsets(
        self, document: Any, add_special: bool, parse_special: bool, **options: Any
    ) -> list[tuple[int, int]]: ...
    def truncate(self, text: str, max_length: int, **options: Any) -> str: ...
    def chunks(self, text: str, max_length: int, **options: Any) -> list[Chunk]: ...
    def decode(self, ids: Ids, skip_special: bool) -> str: ...
    def decode_batch(self, documents: Iterable[Ids], **options: Any) -> Texts: ...
    def piece(self, token: int) -> bytes: ...
    def token_id(self, text: str | bytes) -> int | None: ...
    def stream(self, *, skip_special: bool) -> Stream: ...
    def render(self, chat: Chat, **options: Any) -> str: ...


class Tokenizer:
    """A model's tokenizer, in this process.

    >>> Tokenizer("llama3.gguf").encode("Hello world")
    [128000, 9906, 1917]

    With `add_special`, a document gets the BOS and EOS that the model asks for. With `parse_special`, text that spells
    a control token becomes that token.
    """

    def __init__(self, model: str | os.PathLike[str] | object, *, overrides: Overrides | None = None) -> None:
        """`model` is a location, a transformers tokenizer, a `tiktoken.Encoding` or a `llama_cpp.Llama`.

        `overrides` changes keys of a GGUF.
        """
        self._backend: _Backend = worker_module("tokenizer", "Tokenizer").ModelTokenizer(model, overrides=overrides)
        self._forget_answers()

    def __getstate__(self) -> dict[str, Any]:
        """The same however the tokenizer has been used, since `datasets` hashes it to find its cache."""
        return {name: value for name, value in vars(self).items() if name not in ("_ids", "_pieces")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_answers()

    def _forget_answers(self) -> None:
        # What `token_id` and `piece` have found. A second call inside either would double its time.
        self._ids: dict[str | bytes, int] = {}
        self._pieces: dict[int, bytes] = {}

    def __repr__(self) -> str:
        return repr(self._backend)

    @property
    def location(self) -> str:
        """Where the model was read from."""
        return self._backend.location

    @property
    def metadata(self) -> Metadata:
        """The model's keys, as a GGUF has them."""
        return self._backend.metadata

    @property
    def chat_templates(self) -> dict[str, str]:
        """By name, such as "default" and "tool_use"."""
        return self._backend.chat_templates

    @property
    def vocab_size(self) -> int:
        """One more than the highest id, added tokens included."""
        return self._backend.vocabulary.size

    @property
    def bos_id(self) -> int | None:
        return self._backend.vocabulary.bos

    @property
    def eos_id(self) -> int | None:
        return self._backend.vocabulary.eos

    @property
    def pad_id(self) -> int | None:
        return self._backend.vocabulary.pad

    @property
    def stop_ids(self) -> list[int]:
        """The ids that end generation, such as EOS and the end of a turn."""
        return list(self._backend.vocabulary.end_of_generation)

    def token_id(self, text: str | bytes) -> int | None:
        """The id of the one token that is exactly this text, or None if there is none."""
        try:
            return self._ids[text]
        except (KeyError, TypeError):
            pass
        if (token := self._backend.token_id(text)) is not None:
            self._ids[text] = token
        return token

    def piece(self, token: int) -> bytes:
        """A token's bytes, with any space in front. They need not be whole characters."""
        try:
            # `True` and `1.0` are equal to 1, but are no ids.
            return self._pieces[token] if type(token) is int else self._backend.piece(token)
        except KeyError:
            pass
        return self._pieces.setdefault(token, self._backend.piece(token))

    def encode(
        self, document: Document, *, add_special: bool = True, parse_special: bool = False, **options: Unpack[Options]
    ) -> list[int]:
        """The ids of one document."""
        backend = self._backend
        ids: list[int] | None
        if options:
            ids = None
        elif type(document) is list:
            ids = backend.quick_parts(document, add_special)
        else:
            ids = backend.quick_encode(document, add_special, parse_special, False)
        return backend.encode(document, add_special, parse_special, **options) if ids is None else ids

    def encode_batch(
        self,
        documents: Iterable[Document],
        *,
        add_special: bool = True,
        parse_special: bool = False,
        offsets: bool = False,
        pieces: bool = True,
        find_controls: bool = False,
        threads: int | None = None,
        **options: Unpack[Options],
    ) -> Tokens:
        """An array of ids for each document. `threads` is by default $TOKENMILL_THREADS, or every usable core."""
        backend, is_plain = self._backend, pieces and threads is None and not (offsets or find_controls or options)
        if is_plain and type(documents) is list and len(documents) == 1:
            ids = backend.quick_encode(documents[0], add_special, parse_special, False)
            if ids is not None:
                return OneDocument(ids, backend.empty_batch)
        return backend.encode_batch(
            documents,
            add_special=add_special,
            parse_special=parse_special,
            offsets=offsets,
            pieces=pieces,
            find_controls=find_controls,
            threads=threads,
            **options,
        )

    def count(
        self, document: Document, *, add_special: bool = True, parse_special: bool = False, **options: Unpack[Options]
    ) -> int:
        """How many ids `encode` gives."""
        backend = self._backend
        count: int | None = None if options else backend.quick_encode(document, add_special, parse_special, True)
        return backend.count(document, add_special, parse_special, **options) if count is None else count

    def count_batch(
        self,
        documents: Iterable[Document],
        *,
        add_special: bool = True,
        parse_special: bool = False,
        threads: int | None = None,
        **options: Unpack[Options],
    ) -> list[int]:
        """How many ids each document has."""
        return self._backend.count_batch(
            documents, add_special=add_special, parse_special=parse_special, threads=threads, **options
        )

    def offsets(
        self, document: Document, *, add_special: bool = True, parse_special: bool = False, **options: Unpack[Options]
    ) -> list[tuple[int, int]]:
        """For each id, the (start, end) of its characters. An added BOS or EOS has (0, 0)."""
        return self._backend.offsets(document, add_special, parse_special, **options)

    def truncate(
        self,
        text: str,
        max_length: int,
        *,
        add_special: bool = True,
        parse_special: bool = False,
        **options: Unpack[Options],
    ) -> str:
        """The longest start of `text`, to within a word, that encodes to at most `max_length` ids."""
        return self._backend.truncate(text, max_length, add_special=add_special, parse_special=parse_special, **options)

    def chunks(
        self,
        text: str,
        max_length: int,
        *,
        overlap: int = 0,
        add_special: bool = True,
        parse_special: bool = False,
        **options: Unpack[Options],
    ) -> list[Chunk]:
        """Stretches that each encode to at most `max_length` ids, and repeat up to `overlap` ids of the one before."""
        return self._backend.chunks(
            text, max_length, overlap=overlap, add_special=add_special, parse_special=parse_special, **options
        )

    def render(self, chat: Chat, **options: Unpack[ChatOptions]) -> str:
        """The chat as its template writes it."""
        return self._backend.render(chat, **options)

    def decode(self, ids: Ids, *, skip_special: bool = False) -> str:
        """The text, with U+FFFD where the ids do not make whole characters.

        Control tokens are spelled out, or with `skip_special` left out.
        """
        backend = self._backend
        text = backend.quick_decode_skipping(ids) if skip_special else backend.quick_decode(ids)
        return backend.decode(ids, skip_special) if text is None else text

    def decode_batch(
        self, documents: Iterable[Ids], *, skip_special: bool = False, threads: int | None = None
    ) -> Texts:
        """The text of each list of ids."""
        return self._backend.decode_batch(documents, skip_special=skip_special, threads=threads)

    def stream(self, *, skip_special: bool = False) -> Stream:
        """For decoding one id at a time, as a model generates them."""
        return self._backend.stream(skip_special=skip_special)


def accelerate(tokenizer: Original) -> Original:
    """A transformers tokenizer, a `tiktoken.Encoding` or a `llama_cpp.Llama`, with its encoding calls on our core.

    >>> tokenizer = accelerate(AutoTokenizer.from_pretrained(name))

    The result is of the same class, gives the same results, and shares its state with the original.
    """
    faster: Original = worker_module("accelerate", "accelerate").accelerate(tokenizer)
    return faster
