"""A model's tokenizer in your own process. The work is done by the worker package, which `_Backend` stands for."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypedDict, Unpack

from tokenmill.documents import Chat, Trusted
from tokenmill.gguf import Metadata
from tokenmill.gguf.overrides import Overrides
from tokenmill.jobs import EngineChoice
from tokenmill.plugin import worker_module
from tokenmill.results import Chunk, Texts, Tokens

Document = str | Chat | Trusted | Iterable[str | int | Trusted]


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


class _Backend(Protocol):
    location: str
    chat_templates: dict[str, str]
    # Each answers the usual call in one step, or gives None.
    quick_encode: Callable[[object, bool, bool, bool], Any]
    quick_decode: Callable[[object], str | None]

    @property
    def metadata(self) -> Metadata: ...
    def encode(self, document: Any, **options: Any) -> list[int]: ...
    def encode_batch(self, documents: Iterable[Any], **options: Any) -> Tokens: ...
    def count_batch(self, documents: Iterable[Any], **options: Any) -> list[int]: ...
    def offsets(self, document: Any, **options: Any) -> list[tuple[int, int]]: ...
    def truncate(self, text: str, max_length: int, **options: Any) -> str: ...
    def chunks(self, text: str, max_length: int, **options: Any) -> list[Chunk]: ...
    def decode(self, ids: Iterable[int], **options: Any) -> str: ...
    def decode_batch(self, documents: Iterable[Iterable[int]], **options: Any) -> Texts: ...
    def token_id(self, text: str | bytes) -> int | None: ...


class Tokenizer:
    """A model's tokenizer, in this process.

    >>> Tokenizer("llama3.gguf").encode("Hello world")
    [128000, 9906, 1917]

    With `add_special`, a document gets the BOS and EOS that the model asks for. With `parse_special`, text that spells
    a control token becomes that token.
    """

    def __init__(self, model: str | os.PathLike[str] | object, *, overrides: Overrides | None = None) -> None:
        """`model` is a location or an open `llama_cpp.Llama`. `overrides` changes keys of a GGUF."""
        self._backend: _Backend = worker_module("tokenizer", "Tokenizer").ModelTokenizer(model, overrides=overrides)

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

    def token_id(self, text: str | bytes) -> int | None:
        """The id of the one token that is exactly this text, or None if there is none."""
        return self._backend.token_id(text)

    def encode(
        self, document: Document, *, add_special: bool = True, parse_special: bool = False, **options: Unpack[Options]
    ) -> list[int]:
        """The ids of one document."""
        backend = self._backend
        ids: list[int] | None = None if options else backend.quick_encode(document, add_special, parse_special, False)
        if ids is None:
            return backend.encode(document, add_special=add_special, parse_special=parse_special, **options)
        return ids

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
        return self._backend.encode_batch(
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
        count: int | None = None if options else self._backend.quick_encode(document, add_special, parse_special, True)
        if count is None:
            return self.count_batch([document], add_special=add_special, parse_special=parse_special, **options)[0]
        return count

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
        return self._backend.offsets(document, add_special=add_special, parse_special=parse_special, **options)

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

    def decode(self, ids: Iterable[int]) -> str:
        """The text, with control tokens spelled out, and U+FFFD where the ids do not make whole characters."""
        text = self._backend.quick_decode(ids)
        return self._backend.decode(ids) if text is None else text

    def decode_batch(self, documents: Iterable[Iterable[int]], *, threads: int | None = None) -> Texts:
        """The text of each list of ids."""
        return self._backend.decode_batch(documents, threads=threads)
