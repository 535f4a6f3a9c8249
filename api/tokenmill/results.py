"""What jobs return, and the form in which a worker sends it: MessagePack around flat arrays, or JSON."""

import struct
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import msgspec

from tokenmill.errors import JobError, UsageError
from tokenmill.lazy import lazy
from tokenmill.pieces import Pieces
from tokenmill.wording import Spelling, as_argument, spell

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class PackedTokens(msgspec.Struct, frozen=True, omit_defaults=True):
    """Little-endian ids of `width` bytes. Document `i` runs from `offsets[i]` to `offsets[i + 1]`."""

    width: Literal[2, 4]
    ids: bytearray
    offsets: list[int]
    # Each distinct id's piece, once; or, for many ids, all pieces, which takes less time than picking theirs out.
    pieces: dict[int, bytes] | Pieces | None = None
    # A byte for each token of each document that is a chat.
    masks: dict[int, bytearray] = {}
    # Each token's start and end in characters, as little-endian uint32.
    spans: bytearray | None = None
    controls: list[str] = []
    warning: str | None = None


class Tokens(Sequence["NDArray[Any]"]):
    """A NumPy array of ids for each document: `uint16` if the vocabulary fits, else `uint32`."""

    def __init__(self, packed: PackedTokens, spelling: Spelling = as_argument) -> None:
        self._packed = packed
        #: With `find_controls`, the control tokens that were spelled out and stayed text.
        self.controls = packed.controls
        #: Why these may not be the ids that the model was trained with, if its vocabulary is wrong as published.
        self.warning = packed.warning and spell(packed.warning, spelling)

    def __len__(self) -> int:
        return len(self._packed.offsets) - 1

    @overload
    def __getitem__(self, index: int) -> "NDArray[Any]": ...
    @overload
    def __getitem__(self, index: slice) -> "list[NDArray[Any]]": ...
    def __getitem__(self, index: int | slice) -> "NDArray[Any] | list[NDArray[Any]]":
        if isinstance(index, slice):
            return [self[one] for one in range(len(self))[index]]
        return self._array[self._span(index)]

    def __repr__(self) -> str:
        return f"<Tokens: {len(self):,} documents, {self._packed.offsets[-1]:,} tokens>"

    def ids(self, index: int) -> list[int]:
        """A document's ids as a list. This does not import NumPy."""
        view = memoryview(self._packed.ids)
        return (view.cast("H") if self._packed.width == 2 else view.cast("I"))[self._span(index)].tolist()

    def pieces(self, index: int) -> list[bytes]:
        """The bytes of each token. One alone need not be whole UTF-8."""
        if self._packed.pieces is None:
            raise UsageError("This job was run with pieces=False.")
        return [self._packed.pieces[token] for token in self.ids(index)]

    def offsets(self, index: int) -> list[tuple[int, int]]:
        """The (start, end) of each token's characters in the document's text. An added BOS or EOS has (0, 0)."""
        if self._packed.spans is None:
            raise UsageError("This job was run without offsets=True.")
        span = self._span(index)
        return list(struct.iter_unpack("<II", self._packed.spans[8 * span.start : 8 * span.stop]))

    def mask(self, index: int) -> "NDArray[np.uint8] | None":
        """For a chat, 1 for each of the assistant's tokens and 0 for the others. None for any other document."""
        import numpy as np

        mask = self._packed.masks.get(self._position(index))
        return None if mask is None else np.frombuffer(mask, np.uint8)

    @lazy
    def _array(self) -> "NDArray[Any]":
        import numpy as np

        return np.frombuffer(self._packed.ids, f"<u{self._packed.width}")

    def _position(self, index: int) -> int:
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no document {index}: the job has {len(self)}.")
        return index % len(self)

    def _span(self, index: int) -> slice:
        position = self._position(index)
        return slice(self._packed.offsets[position], self._packed.offsets[position + 1])


class OneDocument(Tokens):
    """A batch of one list of ids. Packing it takes longer than tokenizing a short text, so that waits until needed."""

    def __init__(self, ids: list[int], empty: PackedTokens) -> None:
        self._ids = ids
        self._empty = empty
        self.controls = []
        self.warning = empty.warning and spell(empty.warning, as_argument)

    @lazy
    def _packed(self) -> PackedTokens:
        ids = bytearray(array("H" if self._empty.width == 2 else "I", self._ids))
        return msgspec.structs.replace(self._empty, ids=ids, offsets=[0, len(self._ids)])


class Texts(list[str]):
    """Each document's text, with U+FFFD where its ids do not make whole characters. `raw` has the exact bytes."""

    def __init__(self, raw: list[bytes]) -> None:
        super().__init__(data.decode(errors="replace") for data in raw)
        self.raw = raw


class Chunk(NamedTuple):
    """`text` is the whole text's `[start:end]`."""

    text: str
    start: int
    end: int


class PackedValues(msgspec.Struct):
    """A little-endian float32 for each document, or a row of `width`. `counts` are the tokens behind each."""

    values: bytearray
    counts: list[int]
    width: int | None = None
    with_counts: bool = False

    def unpack(self) -> Any:
        import numpy as np

        values = np.frombuffer(self.values, "<f4").reshape((-1, self.width) if self.width else -1)
        return (values, np.array(self.counts, np.int64)) if self.with_counts else values


_tokens = msgspec.msgpack.Decoder(PackedTokens)


def read_result(kind: str, data: bytes, spelling: Spelling = as_argument) -> Any:
    try:
        if kind == "tokenize":
            return Tokens(_tokens.decode(data), spelling)
        if kind in ("score", "embed"):
            return msgspec.msgpack.decode(data, type=PackedValues).unpack()
        if kind == "decode":
            return Texts(msgspec.msgpack.decode(data, type=list[bytes]))
        if kind == "metadata":
            from tokenmill.gguf import Metadata

            return Metadata.from_json(data)
        return msgspec.json.decode(data)
    except msgspec.DecodeError as error:
        raise JobError(f"The result of a {kind} job cannot be read: {error}.") from None
