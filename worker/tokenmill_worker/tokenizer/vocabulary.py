"""A model's tokens, as llama.cpp resolves them."""

from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenmill.errors import InputError
from tokenmill_worker.llama import Llama
from tokenmill_worker.tokenizer.keys import TokenizerKeys

# Bits of `llama_token_attr`.
UNKNOWN, NORMAL, CONTROL, USER_DEFINED, BYTE, LSTRIP, RSTRIP = 1, 4, 8, 16, 32, 128, 256
SPECIAL = UNKNOWN | CONTROL | USER_DEFINED

# llama.cpp has no call that returns the unknown token.
_USUAL_UNKNOWN = {"llama": 0, "bert": 100, "t5": 2, "plamo2": 0, "plamo3": 0}


class Vocabulary(Struct, frozen=True, kw_only=True, dict=True):
    """Plain data, so that it can be cached and used without llama.cpp."""

    bos: int | None
    eos: int | None
    sep: int | None
    eot: int | None
    unknown: int | None
    prefix: list[int]  # what add_special puts before a document
    suffix: list[int]
    adds_space: bool  # before the first text, and after each special token
    specials: dict[bytes, int]  # control, unknown and user-defined tokens, longest first
    end_of_generation: list[int]
    attribute_data: bytes
    piece_data: bytes
    piece_offset_data: bytes

    def __repr__(self) -> str:
        return f"<Vocabulary of {self.size:,} tokens>"

    @cached_property
    def attributes(self) -> NDArray[np.uint32]:
        return np.frombuffer(self.attribute_data, np.uint32)

    @property
    def size(self) -> int:
        return len(self.attributes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint16 if self.size <= 2**16 else np.uint32)

    def check(self, token: int) -> int:
        if not 0 <= token < self.size:
            raise InputError(f"Token id {token} is out of range: this vocabulary has ids 0 to {self.size - 1}.")
        return int(token)

    def piece(self, token: int) -> bytes:
        """A token's bytes, which need not be whole characters. A control token is spelled out."""
        token = self.check(token)
        return self.piece_data[self._piece_offsets[token] : self._piece_offsets[token + 1]]

    def decode(self, ids: Iterable[int]) -> bytes:
        """Join the pieces, less the space that SentencePiece put in front of each stretch of text."""
        pieces, starts_stretch = [], self.adds_space
        for token in ids:
            piece = self.piece(token)
            special = token in self._stretch_ends
            pieces.append(piece.removeprefix(b" ") if starts_stretch and not special else piece)
            starts_stretch = self.adds_space and special
        return b"".join(pieces)

    def token_id(self, text: str | bytes) -> int | None:
        """The special token with this text, or else the token that decodes to it."""
        spelling = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return self.specials[spelling] if spelling in self.specials else self._ids.get(spelling)

    def is_control(self, token: int) -> bool:
        """Whether only `parse_special` or `Trusted` makes this token out of its spelling."""
        return bool(self.attributes[token] & (CONTROL | UNKNOWN))

    def is_end_of_generation(self, token: int) -> bool:
        return token in self.end_of_generation

    def spelled_controls(self, text: bytes) -> list[str]:
        """The control tokens that `text` spells, in order of their first appearance."""
        found = (spelling for spelling, token in self.specials.items() if spelling in text and self.is_control(token))
        return [spelling.decode(errors="replace") for spelling in sorted(found, key=text.find)]

    @cached_property
    def _piece_offsets(self) -> memoryview:
        return memoryview(self.piece_offset_data).cast("I")

    @cached_property
    def _stretch_ends(self) -> set[int]:
        # The unknown token also stands for characters in the middle of a stretch.
        return {token for token in self.specials.values() if self.attributes[token] & (CONTROL | USER_DEFINED)}

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        # Normal tokens come last, so that they win over byte tokens with the same piece.
        order = np.argsort(self.attributes & NORMAL, kind="stable").tolist()
        return {piece: token for token in order if (piece := self.piece(token))}


def resolve(keys: TokenizerKeys, texts: list[bytes], llama: Llama) -> Vocabulary:
    bos, eos, sep = llama.token("bos"), llama.token("eos"), llama.token("sep")
    if keys.kind == "bert":
        added = {"BOS": bos, "SEP": sep}
    elif keys.kind in ("rwkv", "test"):
        added = {}
    else:
        added = ({"BOS": bos} if llama.adds("bos") else {}) | ({"EOS": eos} if llama.adds("eos") else {})
    for role, token in added.items():
        if token is None:
            raise keys.error(f"it adds {role} to every text, but names no such token")

    attributes, pieces = llama.attributes(), llama.pieces()
    if keys.kind == "rwkv" and (starts := {piece[:1] for piece in pieces} - {*pieces}):
        # llama.cpp would loop for ever on such a byte.
        raise keys.error(f"tokens start with the byte 0x{min(starts).hex()}, which has no token of its own")
    specials = sorted(np.flatnonzero(attributes & SPECIAL).tolist(), key=lambda token: -len(texts[token]))
    # A token that ends generation is special, or is named by a key.
    named = (token for key, token in keys.scalars.items() if key.endswith("_token_id") and isinstance(token, int))
    ends = {token for token in (*specials, *named, eos) if token is not None and 0 <= token < llama.size}
    unknowns = (keys.scalars.get("unknown_token_id"), _USUAL_UNKNOWN.get(keys.kind))
    return Vocabulary(
        bos=bos,
        eos=eos,
        sep=sep,
        eot=llama.token("eot"),
        unknown=next((token for token in unknowns if token is not None and token < llama.size), None),
        prefix=[token for role, token in added.items() if role == "BOS" and token is not None],
        suffix=[token for role, token in added.items() if role != "BOS" and token is not None],
        adds_space=keys.kind in ("llama", "t5") and keys.scalars.get("add_space_prefix", keys.kind == "llama"),
        specials={texts[token]: token for token in specials},
        end_of_generation=sorted(filter(llama.is_end_of_generation, ends)),
        attribute_data=attributes.tobytes(),
        piece_data=b"".join(pieces),
        piece_offset_data=np.fromiter(accumulate(map(len, pieces), initial=0), np.uint32).tobytes(),
    )
