"""The bytes of every token, which a dataset stores so that it can be read without its model."""

from typing import Self

from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.errors import DatasetError
from tokenmill.pieces import Pieces


class StoredPieces(Pieces, frozen=True):
    """They are asked for ids from a disk, which may be damaged."""

    @classmethod
    def read(cls, folder: str, manifest: layout.Json) -> Self:
        path = layout.pieces_path(manifest["plan"])
        location = storage.join(folder, path)
        data = storage.read(location)
        if xxh3_64_hexdigest(data) != manifest["files"][path]["xxh3"]:
            raise DatasetError(f"{storage.redact(location)} is damaged. Run the dataset's command again to restore it.")
        return cls.from_stored(data, manifest["vocabulary"]["size"])

    def __getitem__(self, token: int) -> bytes:
        self._check(token)
        return super().__getitem__(token)

    def join(self, ids: list[int]) -> bytes:
        self._check(max(ids, default=0))
        return super().join(ids)

    def keeps_case_and_spacing(self) -> bool:
        """WordPiece and Unigram have no token for a line end. Release 0.2.0 stored Gemma 3's spaces as "▁"."""
        pieces = set(self)
        return {b"\n", b"\t", b"A"} <= pieces and (b"  " in pieces or "▁▁".encode() not in pieces)

    def _check(self, token: int) -> None:
        if not 0 <= token < len(self):
            raise DatasetError(f"Token id {token} is not in the dataset's vocabulary. Run `tokenmill verify` on it.")
