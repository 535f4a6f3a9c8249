"""A model's tokens, as its own library resolves them."""

from collections.abc import Callable, Iterable
from itertools import filterfalse
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenmill.errors import InputError, UsageError
from tokenmill.lazy import lazy
from tokenmill.pieces import Pieces
from tokenmill_worker import _core

# Bits of `llama_token_attr`.
UNKNOWN, UNUSED, NORMAL, CONTROL, USER_DEFINED, BYTE, LSTRIP, RSTRIP = 1, 2, 4, 8, 16, 32, 128, 256
SPECIAL = UNKNOWN | CONTROL | USER_DEFINED
# How SentencePiece writes a space.
SPACE_MARK = "▁"
# Unicode's White_Space. Python's `str.isspace` has four more.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


class Vocabulary(Struct, frozen=True, kw_only=True, dict=True):
    """Plain data, so that it can be cached and used without that library."""

    bos: int | None
    eos: int | None
    sep: int | None
    eot: int | None
    pad: int | None
    unknown: int | None
    prefix: list[int]  # what add_special puts before a document
    suffix: list[int]
    adds_space: bool  # before the first text
    adds_space_after_special: bool  # too, even where the text has one there
    specials: dict[bytes, int]  # control, unknown and user-defined tokens, longest first
    end_of_generation: list[int]
    attribute_data: bytes
    pieces: Pieces

    def __repr__(self) -> str:
        return f"<Vocabulary of {self.size:,} tokens>"

    @lazy
    def attributes(self) -> NDArray[np.uint32]:
        return np.frombuffer(self.attribute_data, np.uint32)

    @property
    def size(self) -> int:
        return len(self.attributes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint16 if self.size <= 2**16 else np.uint32)

    def check(self, token: int, place: str = "") -> int:
        if type(token) is not int and not isinstance(token, np.integer):
            raise UsageError(f"{place}A token id is an int, not a {type(token).__name__}.")
        if not 0 <= token < self.size:
            raise InputError(f"{place}Token id {token} is out of range: this vocabulary has ids 0 to {self.size - 1}.")
        return int(token)

    def piece(self, token: int) -> bytes:
        """A token's bytes, which need not be whole characters. A control token is spelled out."""
        return self.pieces[self.check(token)]

    def spell(self, token: int) -> str:
        """A token as people read it."""
        return self.piece(token).decode(errors="backslashreplace")

    def written(self, token: int) -> str:
        """A token as a template writes it. A special token's spelling need not be its piece."""
        return self._spellings.get(token, self.piece(token)).decode(errors="replace")

    def attribute(self, token: int) -> int:
        return int(self.attributes[token])

    def decode(self, ids: Iterable[int], place: str = "") -> bytes:
        """Join the pieces, less the space that SentencePiece put in front of the text, or of each stretch of it."""
        data = self.decoder.to_bytes(ids)
        return self.decode([self.check(token, place) for token in ids]) if data is None else data

    @lazy
    def stretch_ends(self) -> frozenset[int]:
        """The tokens after which the model adds a space."""
        # The unknown token also stands for characters in the middle of a stretch.
        ends = np.flatnonzero(self.attributes & (CONTROL | USER_DEFINED)).tolist()
        return frozenset(ends if self.adds_space_after_special else ())

    @lazy
    def decoder(self) -> _core.Decoder:
        return _core.Decoder(self.pieces.data, np.asarray(self.pieces.edges), self.adds_space, list(self.stretch_ends))

    @lazy
    def text_without_controls(self) -> Callable[[Any], str | None]:
        """`decoder.to_text` of the ids that are no control tokens."""
        if self.adds_space:
            # Which space was added depends on the ids that are left.
            to_text, is_control = self.decoder.to_text, self.controls.__contains__
            return lambda ids: to_text(list(filterfalse(is_control, ids))) if to_text(ids) is not None else None
        lengths, is_kept = np.diff(self.pieces.edges), self.attributes & (CONTROL | UNKNOWN) == 0
        data = np.frombuffer(self.pieces.data, np.uint8)[np.repeat(is_kept, lengths)]
        return _core.Decoder(data, np.append(0, np.cumsum(lengths * is_kept)).astype(np.uint32), False, []).to_text

    def token_id(self, text: str | bytes) -> int | None:
        """The special token with this text, or else the token that decodes to it."""
        spelling = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return self.specials[spelling] if spelling in self.specials else self._ids.get(spelling)

    def is_control(self, token: int) -> bool:
        """Whether only `parse_special` or `Trusted` makes this token out of its spelling."""
        return bool(self.attributes[token] & (CONTROL | UNKNOWN))

    @lazy
    def controls(self) -> frozenset[int]:
        return frozenset(filter(self.is_control, self.specials.values()))

    def is_end_of_generation(self, token: int) -> bool:
        return token in self.end_of_generation

    def spelled_controls(self, text: bytes) -> list[str]:
        """The control tokens that `text` spells, in order of their first appearance."""
        found = (spelling for spelling, token in self.specials.items() if spelling in text and self.is_control(token))
        return [spelling.decode(errors="replace") for spelling in sorted(found, key=text.find)]

    @lazy
    def _spellings(self) -> dict[int, bytes]:
        return {token: spelling for spelling, token in self.specials.items()}

    @lazy
    def _ids(self) -> dict[bytes, int]:
        # Normal tokens come last, so that they win over byte tokens with the same piece.
        order = np.argsort(self.attributes & NORMAL, kind="stable").tolist()
        return {piece: token for token, piece in zip(order, self.pieces.take(order), strict=True) if piece}
