from collections.abc import Callable
from typing import Any

from tests.seams.model import Dataset, Document, Job, Removed, Written, joined
from tests.seams.scene import Scene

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
}


def draw(scene: Scene) -> Job:
    inputs = scene.inputs()
    names = {"length", "text", *(name for each in inputs for name in each.columns)}
    where = scene.chance.choice([sql for sql, (name, _) in CONDITIONS.items() if name in names])
    return Job("filter", inputs, {"where": where})


def model(job: Job, written: Written) -> Dataset:
    dataset = joined(job.inputs)
    if CONDITIONS[job.options["where"]][0] == "text":
        dataset.require_text()
    documents = enumerate(dataset.documents)
    return dataset.without({index: Removed(each) for index, each in documents if not meets(each, job.options["where"])})


def meets(document: Document, sql: str) -> bool:
    name, verdict = CONDITIONS[sql]
    value = (document.columns | {"length": len(document.ids), "text": document.text})[name]
    return value is not None and verdict(value)
