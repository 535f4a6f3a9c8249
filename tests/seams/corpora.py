"""Random input files, whose texts copy and quote each other and hold what vocabularies tend to lose."""

import gzip
import io
import json
import random
import textwrap
from typing import Any

import pyarrow
import pyarrow.parquet

from tests.seams.model import Files
from tokenmill import storage

_PLAIN = "the mill river grinds wheat slowly at night and stone turns of to with that have water wheel flour sack"
WORDS = _PLAIN.split()
ODD_WORDS = [
    "Tuesday",
    "Größe",
    "cafe\u0301",
    "世界",
    "🦙",
    "42",
    "x = 1;",
    "it's",
    "<|im_end|>",
    "a\tb",
    "so  wide",
    "\ufb01ne",
]
MENU, FOOTER = "Home | News | Contact", "All rights reserved."
# From JSONL this column is stored as JSON text.
NESTED = "meta"


class Writer:
    """It remembers what it wrote, so that later files copy earlier ones."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._texts: list[str] = []
        self._chats: list[list[dict[str, str]]] = []
        self._sentences: list[str] = []
        self._rows = 0

    def files(self, folder: str, *, is_chat: bool, is_short: bool = False) -> Files:
        """With `is_short` each text is one sentence, as in a test set."""
        chance, records = self._chance, {}
        suffix = chance.choice(["jsonl", "jsonl", "jsonl.gz", "parquet"])
        columns = ["id", "score", "big", "tags" if suffix == "parquet" else NESTED]
        for number in range(chance.randint(1, 2)):
            rows = []
            for line in range(chance.randint(2, 4 if is_short else 12)):
                row = self._columns(columns, may_be_null=line > 0)
                if is_chat:
                    row["messages"] = self._chat()
                elif line and chance.random() < 0.02:
                    row["text"] = None
                else:
                    row["text"] = self._quote() if is_short else self._text()
                rows.append(row)
            location = f"{folder}/part-{number}.{suffix}"
            storage.write(location, _file(rows, suffix))
            records |= {(location, line): row for line, row in enumerate(rows, 1)}
        return Files(folder, records, is_chat, columns)

    def _columns(self, names: list[str], *, may_be_null: bool) -> dict[str, Any]:
        chance, self._rows = self._chance, self._rows + 1
        values = {
            "id": f"row-{self._rows}",
            "score": chance.choice([0, 1, 2, 3, 4, 4, 2.5]),
            # A float cannot hold it.
            "big": 2**60 + self._rows,
            "tags": chance.sample(WORDS, chance.randint(1, 2)),
            NESTED: {"site": chance.choice(WORDS), "ranks": [1, self._rows]},
        }
        return {name: None if may_be_null and chance.random() < 0.1 else values[name] for name in names}

    def _sentence(self) -> str:
        chance = self._chance
        words = [chance.choice(WORDS), *chance.choices(WORDS * 5 + ODD_WORDS, k=chance.randint(2, 13))]
        self._sentences.append(" ".join([words[0].title(), *words[1:]]) + chance.choice("..?"))
        return self._sentences[-1]

    def _quote(self) -> str:
        if self._sentences and self._chance.random() < 0.6:
            return self._chance.choice([str, str.upper])(self._chance.choice(self._sentences))
        return self._sentence()

    def _text(self) -> str:
        chance = self._chance
        kind = chance.choices(["page", "copy", "odd"], [6, 3 if self._texts else 0, 1])[0]
        if kind == "odd":
            return chance.choice(["", " ", "\n", " mill", "Mill ", *ODD_WORDS])
        if kind == "copy":
            changes = [str, str, str.title, lambda text: textwrap.fill(text, 30), lambda text: f"{text} Indeed"]
            return chance.choice(changes)(chance.choice(self._texts))
        lines = [self._sentence() for _ in range(chance.randint(1, 4))]
        lines = [*[MENU] * (chance.random() < 0.5), *lines, *[FOOTER] * (chance.random() < 0.5)]
        self._texts.append(chance.choice(["\n", "\n\n", " "]).join(lines))
        return self._texts[-1]

    def _chat(self) -> list[dict[str, str]]:
        chance = self._chance
        if self._chats and chance.random() < 0.25:
            return chance.choice(self._chats)
        roles = ["user", "assistant"] * chance.randint(1, 2)
        self._chats.append([{"role": role, "content": self._quote().lower().replace("<|", "")} for role in roles])
        return self._chats[-1]


def _file(rows: list[dict[str, Any]], suffix: str) -> bytes:
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data := io.BytesIO(), row_group_size=5)
        return data.getvalue()
    lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
    return gzip.compress(lines) if suffix.endswith(".gz") else lines
