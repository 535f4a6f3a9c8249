"""Keeps what is slow to learn about a model, so that the next start is quick. Losing it costs only time."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from msgspec import msgpack
from xxhash import xxh3_128

from tokenmill import __version__
from tokenmill.cache import cache_folder
from tokenmill_worker import _core
from tokenmill_worker.llama import library_path

T = TypeVar("T")

MAX_SIZE = 2_000_000_000
_SEAL_SIZE = 16
# Raise this to void every entry, as when certification learns a new check.
_GENERATION = 2


def cached(name: str, kind: type[T], build: Callable[[], T]) -> T:
    """The entry called `name`, if this very build wrote it and it is whole. Otherwise `build` makes it again."""
    path = cache_folder() / "models" / name
    with suppress(OSError):
        entry = memoryview(path.read_bytes())
        if entry[:_SEAL_SIZE] == _seal(name, entry[_SEAL_SIZE:]):
            return msgpack.decode(entry[_SEAL_SIZE:], type=kind)
    value = build()
    content = msgpack.encode(value)
    # Written in place: a reader that comes too early sees a broken seal, and writers that race write the same bytes.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_seal(name, content) + content)
        _trim(path.parent)
    return value


def _trim(folder: Path) -> None:
    """Keep the newest entries that fit. Each new value of a request's `overrides` adds some, whoever sends it."""
    entries = [(path.stat(), path) for path in folder.iterdir()]
    size = 0
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns, reverse=True):
        size += status.st_size
        if size > MAX_SIZE:
            path.unlink(missing_ok=True)


def _seal(name: str, content: bytes | memoryview) -> bytes:
    seal = xxh3_128(f"{name} {_build()} ".encode())
    seal.update(content)
    return seal.digest()


@cache
def _build() -> str:
    """Changes with tokenmill's version, and whenever the core, llama.cpp or the code that fills the cache does."""
    here = Path(__file__).parent
    sources = [
        here / name
        for name in (
            "gguf/model.py",
            "gguf/loading.py",
            "gguf/trimming.py",
            "vocabulary.py",
            "keys.py",
            "made_keys.py",
            "screened_model.py",
            "unspelled.py",
            "engines/certify.py",
            "engines/classes.py",
            "engines/native.py",
        )
    ]
    sources += sorted([*here.glob("huggingface/*.py"), *here.glob("tiktoken/*.py")])
    stamps = []
    for file in (library_path(), Path(_core.__file__), *sources):
        with suppress(OSError):
            status = os.stat(file)
            stamps.append((status.st_size, status.st_mtime_ns))
    return f"{_GENERATION} {__version__} {stamps}"
