import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import pyarrow

from tests.seams.model import Dataset, Document, Job, Removed, Written, joined
from tests.seams.scene import Scene
from tests.support.signals import slow_signals
from tokenmill_worker.text.language import identify
from tokenmill_worker.text.rules import RULES

# Each condition's SQL, the one name that it reads, and its verdict on a value that is not null.
CONDITIONS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "length > 12": ("length", lambda length: length > 12),
    "length % 3 <> 0": ("length", lambda length: length % 3 != 0),
    "score >= 2": ("score", lambda score: score >= 2),
    "big % 2 = 1": ("big", lambda big: big % 2 == 1),
    "id NOT LIKE '%3'": ("id", lambda name: not name.endswith("3")),
    "len(tags) = 2": ("tags", lambda tags: len(tags) == 2),
    "chunk_start < 40": ("chunk_start", lambda start: start < 40),
    "loss < 6.25": ("loss", lambda loss: loss < 6.25),
    "embedding[1] < 0.125": ("embedding", lambda row: row[0] < 0.125),
    "text NOT LIKE '%Tuesday%'": ("text", lambda text: "Tuesday" not in text),
    "length(text) % 3 <> 0": ("text", lambda text: len(text) % 3 != 0),
    "_words > 6": ("_words", lambda words: words > 6),
    "_line + 1 <> 3": ("_line", lambda line: line != 2),
}


def draw(scene: Scene) -> Job:
    inputs, chance = scene.inputs(), scene.chance
    names = {"length", "text", "_line", "_words", *(name for each in inputs for name in each.columns)}
    where = chance.sample([sql for sql, (name, _) in CONDITIONS.items() if name in names], chance.randint(1, 2))
    options: dict[str, Any] = {"where": where[0] if len(where) == 1 else where}
    if scene.sometimes(0.2):
        options["language"] = ["en", "de"]
    if scene.sometimes(0.3):
        # Few of these short texts pass Gopher's rules.
        options["rules"] = chance.choice([["fineweb"], ["fineweb"], ["fineweb", "gopher"]])
    return Job("filter", inputs, options)


def model(job: Job, written: Written) -> Dataset:
    dataset, options = joined(job.inputs), job.options
    where = [options["where"]] if isinstance(options["where"], str) else options["where"]
    if {CONDITIONS[sql][0] for sql in where} & {"text", "_words"} or options.keys() & {"language", "rules"}:
        dataset.require_text()
    removed = {}
    for index, document in enumerate(dataset.documents):
        if reason := next(failures(document, where, options.get("language", []), options.get("rules", [])), None):
            removed[index] = Removed(document, reason=reason)
    return dataset.without(removed)


def failures(document: Document, where: list[str], languages: list[str], rules: list[str]) -> Iterator[str]:
    """How each reason to remove it starts, in order."""
    [language], [score] = identify(pyarrow.array([document.text]))
    signals = slow_signals(document.text) | {"_language": language}
    values = document.columns | signals | {"length": len(document.ids), "text": document.text}
    values["_line"] = document.source[1]
    for number, sql in enumerate(where, 1):
        name, verdict = CONDITIONS[sql]
        condition = f"condition {number}" if where[1:] or languages or rules else "the condition"
        if values[name] is None:
            yield f"{condition} is null"
        elif not verdict(values[name]):
            yield f"{condition} is false"
    if languages and language not in languages:
        yield "language is false"
    if languages and score < 0.65:
        yield "language_score is false"
    row = ", ".join(f":{name} AS {name}" for name in signals)
    with closing(sqlite3.connect(":memory:")) as database:
        for rule in (rule for name in rules for rule in RULES[name]):
            if database.execute(f"SELECT NOT ({rule.sql}) FROM (SELECT {row})", signals).fetchone()[0]:
                yield f"{rule.name} is false"
