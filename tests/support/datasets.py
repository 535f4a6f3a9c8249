"""Corpora, and the steps of a long job run in this process, where a test can stop or interleave them."""

import json
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec
import pytest

from tests.support.reference import shipped_model
from tokenmill import open_dataset, storage
from tokenmill.jobs import LONG_JOBS, DatasetSpec, ExportSpec, LongSpec
from tokenmill_worker.run.worker import Worker
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.tokenizer import ModelTokenizer

_WORDS = ("the", "mill", "grinds", "slowly,", "Größe", "42", "世界", "tokens.\n", "🦙", "and", "x = 1;")


class Stopped(BaseException):
    """Stands for a worker's death."""


def sentences(count: int, *, seed: int = 0, longest: int = 30) -> list[str]:
    """Each starts with its number, so that no two are alike."""
    chance = random.Random(seed)
    return [" ".join([str(i), *chance.choices(_WORDS, k=chance.randrange(longest))]) for i in range(count)]


def chat_row(question: str, answer: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def jsonl(rows: Iterable[str | dict[str, Any]]) -> bytes:
    lines = (json.dumps({"id": i, "text": row} if isinstance(row, str) else row) for i, row in enumerate(rows))
    return "".join(f"{line}\n" for line in lines).encode()


def saved(path: Path, data: bytes) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return str(path)


class Steps:
    """One run of a long job."""

    def __init__(self, spec: LongSpec, model: ModelTokenizer | None = None) -> None:
        self.spec, self.model = spec, model
        self._load_weights = Worker(None).load_weights
        self._step = resolve_name(LONG_JOBS[spec.kind].step)

    def begin(self, tick: Callable[[Counts], None] = lambda counts: None) -> "Steps":
        self._take(
            self._step.advance(self.spec, None, Context(lambda: self.model, tick, load_weights=self._load_weights))
        )
        return self

    def shard(self, index: int, tick: Callable[[Counts], None] = lambda counts: None) -> Counts:
        model = None if self.work.needs == "nothing" else self.model
        context = Context(
            lambda: model, tick, load_weights=self._load_weights if self.work.needs == "weights" else None
        )
        return self._step.run(self.spec, self.work, index, context)

    def advance(self, tick: Callable[[Counts], None] = lambda counts: None) -> dict[str, Any] | None:
        """End the phase. Returns the job's result after the last one."""
        return self._take(self._step.advance(self.spec, self.work, Context(tick=tick)))

    def finish(self, tick: Callable[[Counts], None] = lambda counts: None) -> dict[str, Any]:
        """End the phase, and run all that follow it."""
        return self.advance(tick) or self.complete()

    def complete(self) -> dict[str, Any]:
        if self._result:
            return self._result
        for index in sorted(set(range(self.work.tasks)) - set(self.work.done), reverse=True):
            self.shard(index)
        return self.finish()

    def keys(self) -> dict[str, str]:
        """Run the job, and give the plan that each of its phases named."""
        keys = {}
        while not self._result:
            keys[self.work.name] = self.work.key
            for index in range(self.work.tasks):
                self.shard(index)
            self.advance()
        return keys

    def _take(self, outcome: Phase | dict[str, Any]) -> dict[str, Any] | None:
        self._result = None if isinstance(outcome, Phase) else outcome
        if isinstance(outcome, Phase):
            # A dispatcher carries it as JSON.
            self.work = msgspec.json.decode(msgspec.json.encode(outcome), type=Phase)
        return self._result


def begin(
    inputs: str | list[str], out: Path | str | None, model: str | ModelTokenizer = "gpt-2", **options: Any
) -> Steps:
    opened = shipped_model(model) if isinstance(model, str) else model
    names = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    return Steps(DatasetSpec(model=opened.location, inputs=names, out=out and str(out), **options), opened).begin()


def tokenize(
    inputs: str | list[str], out: Path | str | None, model: str | ModelTokenizer = "gpt-2", **options: Any
) -> dict[str, Any]:
    return begin(inputs, out, model, **options).complete()


def export(source: Path | str, out: Path | str, name: Any, **options: Any) -> dict[str, Any]:
    return Steps(ExportSpec(source=str(source), out=str(out), format=name, **options)).begin().complete()


def derive(kind: Any, sources: Iterable[Path | str], out: Path | str, **options: Any) -> dict[str, Any]:
    """Run a step that turns datasets into a dataset, such as `FilterSpec`."""
    return Steps(kind(sources=tuple(map(str, sources)), out=str(out), **options)).begin().complete()


def documents(out: Path | str) -> list[list[int]]:
    return [ids.tolist() for ids in open_dataset(out)]


def contents(folder: Path | str, *suffixes: str) -> dict[str, bytes]:
    """The bytes of the files below a folder, by their paths in it."""
    entries = (entry for entry in storage.walk(str(folder)) if entry.location.endswith(suffixes or ""))
    return {entry.location.removeprefix(f"{folder}/"): storage.read(entry) for entry in entries}


@pytest.fixture(params=["disk", "s3"])
def out(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """An output folder on each kind of storage."""
    return str(tmp_path / "out") if request.param == "disk" else f"{request.getfixturevalue('bucket')}/out"
