"""The bytes of every token, which a dataset stores so that it can be read without its model."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.errors import DatasetError


class Pieces:
    def __init__(self, folder: str, manifest: layout.Json) -> None:
        path = layout.pieces_path(manifest["plan"])
        location = storage.join(folder, path)
        data = storage.read(location)
        if xxh3_64_hexdigest(data) != manifest["files"][path]["xxh3"]:
            raise DatasetError(f"{storage.redact(location)} is damaged. Run the dataset's command again to restore it.")
        # The file's bytes.
        self.stored = data
        offsets = np.frombuffer(data, "<u4", manifest["vocabulary"]["size"] + 1)
        self._offsets: list[int] = offsets.tolist()
        self._data = data[offsets.nbytes :]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[bytes]:
        return iter([self._data[start:stop] for start, stop in pairwise(self._offsets)])

    def __getitem__(self, token: int) -> bytes:
        self._check(token)
        return self._data[self._offsets[token] : self._offsets[token + 1]]

    def join(self, ids: list[int]) -> bytes:
        """The pieces of these tokens, end to end."""
        data, offsets = self._data, self._offsets
        self._check(max(ids, default=0))
        return b"".join([data[offsets[token] : offsets[token + 1]] for token in ids])

    def find(self, piece: bytes) -> int | None:
        """The last token with these bytes: byte tokens come early in a vocabulary, and added ones late."""
        return next((token for token in reversed(range(len(self))) if piece and self[token] == piece), None)

    def keeps_case_and_spacing(self) -> bool:
        """WordPiece and Unigram have no token for a line end. Release 0.2.0 stored Gemma 3's spaces as "▁"."""
        pieces = set(self)
        return {b"\n", b"\t", b"A"} <= pieces and (b"  " in pieces or "▁▁".encode() not in pieces)

    def _check(self, token: int) -> None:
        if not 0 <= token < len(self._offsets) - 1:
            raise DatasetError(f"Token id {token} is not in the dataset's vocabulary. Run `tokenmill verify` on it.")
