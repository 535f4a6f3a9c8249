"""Writes the long lists of a plan or a manifest, so that neither its writer nor its reader holds them whole."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Self

import orjson
from xxhash import xxh3_64, xxh3_64_hexdigest

from tokenmill import layout
from tokenmill_worker.store.dataset import DatasetFolder

PAGE_SIZE = 128_000


class Pager:
    """Collects rows. Nothing reaches the output folder before `write`."""

    def __init__(self) -> None:
        self.count = 0
        self.hash = xxh3_64()
        self._lines = SpooledTemporaryFile(8 * PAGE_SIZE)  # noqa: SIM115
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._lines.close()

    def add(self, row: layout.Json) -> None:
        line = orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)
        self.hash.update(line)
        self._size += self._lines.write(line)
        self.count += 1

    def rows(self) -> Iterator[layout.Json]:
        self._lines.seek(0)
        return map(orjson.loads, self._lines)

    def paged(self, plan: str, subject: str) -> layout.Paged:
        """The rows themselves if they are few. Otherwise the list of the pages that `write` stores."""
        if self._size <= PAGE_SIZE:
            return list(self.rows())
        pages = self._pages(plan, subject)
        return {"pages": [{"name": name, "rows": rows, "xxh3": xxh3_64_hexdigest(data)} for name, rows, data in pages]}

    def write(self, folder: DatasetFolder, subject: str) -> None:
        for name, _, data in self._pages(folder.plan, subject) if self._size > PAGE_SIZE else ():
            folder.update(f"{layout.PAGES_FOLDER}/{name}", data)

    def _pages(self, plan: str, subject: str) -> Iterator[tuple[str, int, bytes]]:
        self._lines.seek(0)
        for number, lines in enumerate(iter(lambda: self._lines.readlines(PAGE_SIZE), [])):
            yield layout.page_name(plan, subject, number), len(lines), b"[" + b",".join(lines) + b"]\n"
