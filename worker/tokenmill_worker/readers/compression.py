"""gzip, zstd, bzip2 and xz, with any number of members or frames."""

import io
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, cast

from tokenmill import storage
from tokenmill.errors import InputError
from tokenmill_worker.readers.records import BATCH_SIZE

# Small, since each member's end copies what is left of a read.
_READ_SIZE = 1 << 17


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def _gzip() -> tuple[_Decompressor, type[Exception]]:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP), cast(type[Exception], igzip_lib.IsalError)


def _zstd() -> tuple[_Decompressor, type[Exception]]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # Large dumps are often made with `--long=31`, which zstd refuses unless told.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}), zstd.ZstdError


def _bzip2() -> tuple[_Decompressor, type[Exception]]:
    import bz2

    return bz2.BZ2Decompressor(), OSError


def _xz() -> tuple[_Decompressor, type[Exception]]:
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=2 << 30), lzma.LZMAError


@dataclass(frozen=True, slots=True)
class Compression:
    name: str
    # Gives a decompressor for one member, and the error that it raises.
    start: Callable[[], tuple[_Decompressor, type[Exception]]]


COMPRESSIONS = {
    "gz": Compression("gzip", _gzip),
    "gzip": Compression("gzip", _gzip),
    "zst": Compression("zstd", _zstd),
    "zstd": Compression("zstd", _zstd),
    "bz2": Compression("bzip2", _bzip2),
    "xz": Compression("xz", _xz),
}


def compression_of(location: str) -> Compression | None:
    stem, _, suffix = storage.name(location).rpartition(".")
    return COMPRESSIONS.get(suffix.lower()) if stem else None


def decompress(file: io.BufferedReader, compression: Compression, name: str) -> Iterator[bytes]:
    # `bz2.open` and `lzma.open` would end without a word at a damaged member, or at padding between two.
    data = file.read(_READ_SIZE)
    while True:
        member, failure = compression.start()
        while not member.eof:
            starved = member.needs_input and not data and not (data := file.read(_READ_SIZE))
            try:
                chunk = member.decompress(data, max_length=BATCH_SIZE)
            except failure as error:
                raise InputError(
                    f"{name} is damaged, or is not {compression.name} data ({error}). Fetch it again, or rename it."
                ) from None
            if starved and not chunk and not member.eof:
                raise InputError(f"{name} is cut short: its {compression.name} data has no end. Fetch it again.")
            data = b""
            yield chunk
        data = member.unused_data
        while not (data := data.lstrip(b"\0")):
            if not (data := file.read(_READ_SIZE)):
                return
