"""Draws a pipeline from a seed, runs each of its jobs, and holds each result to the model's."""

import random
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeVar

import pytest

from tests.seams import checks, exports
from tests.seams.model import Dataset, Document, Job, RefusedError
from tests.seams.rig import WAYS, JobFailedError, Outcome, Rig, command
from tests.seams.scene import Scene
from tests.seams.steps import STEPS, tokenize
from tests.support.datasets import contents
from tokenmill import storage

Expected = TypeVar("Expected")

_AUDITED = re.compile(rb'"audited":\d+')


class Pipeline:
    def __init__(self, rig: Rig, seed: int | str) -> None:
        self._rig, self._chance = rig, random.Random(seed)
        root = f"{rig.bucket if self._chance.random() < 0.1 else rig.folder}/{seed}"
        self.scene = Scene(self._chance, root, rig.vocabularies, self._make)

    def run(self) -> None:
        while not self.scene.datasets:
            self.step(tokenize.draw_from_files(self.scene))
        if self.scene.sometimes(0.5):
            self.step(tokenize.draw_from_files(self.scene))
        for _ in range(self._chance.randint(2, 4)):
            self.step(self._chance.choice(list(STEPS.values())).draw(self.scene))
        self.export(exports.draw(self.scene))
        self._rig.check_logs()

    def step(self, job: Job) -> None:
        if dataset := self._make(self._over_an_earlier_dataset(job)):
            self.scene.datasets.append(dataset)

    def export(self, job: Job) -> None:
        job = job.with_options(out=self.scene.new_folder("export"))
        if not (done := self._run(job, lambda result: exports.model(job))):
            return
        expected, (record, *_) = done
        if self.scene.sometimes(0.3):
            again = self._run_again(job).result
            assert (again["documents"], again["tokens"]) == (record["documents"], record["tokens"])
        out = job.options["out"]
        exports.check(job, expected, contents(out))
        assert "is sound" in command("verify", out)
        if job.options["format"] == "jsonl" and not job.inputs[0].is_chat:
            self._make(Job("tokenize", [exports.as_files(out)], self.scene.new_style(may_chat=False)))

    def _make(self, job: Job) -> Dataset | None:
        """Run a job and check its dataset. None if it was rightly refused."""
        out = job.options.get("out") or self.scene.new_folder(job.command)
        job = job.with_options(out=out)

        def model(result: Callable[[], Outcome]) -> Dataset:
            @cache
            def written() -> list[Document]:
                result()
                return checks.read_documents(out)

            return replace(STEPS[job.command].model(job, written), folder=out)

        if not (done := self._run(job, model)):
            return None
        expected, (manifest, server, job_id) = done
        checks.check_totals(expected, manifest)
        if job.command == "filter" and self.scene.sometimes(0.4):
            options = {name: value for name, value in job.options.items() if name not in ("out", "overwrite")}
            counted = self._rig.run(replace(job, options=options | {"count": True}), self._way()).result
            assert counted["steps"][-1].items() <= manifest["steps"][-1].items()
        if self.scene.sometimes(0.4):
            manifest, server, job_id = self._run_again(job)
            checks.check_totals(expected, manifest)
        checks.check_in_python(expected)
        checks.check_in_commands(expected, self._chance)
        if server:
            checks.check_over_http(expected, server, job_id, self._chance)
        return expected

    def _over_an_earlier_dataset(self, job: Job) -> Job:
        """Now and then a job overwrites one. What was made from that one must not change."""
        used = [each.folder for each in [*job.inputs, *job.options.get("against", [])]]
        spare = [each for each in self.scene.datasets if each.folder not in used]
        if len(self.scene.datasets) < 2 or not spare or not self.scene.sometimes(0.15):
            return job
        self.scene.datasets = [each for each in self.scene.datasets if each is not spare[0]]
        return job.with_options(out=spare[0].folder, overwrite=True)

    def _run(self, job: Job, model: Callable[[Callable[[], Outcome]], Expected]) -> tuple[Expected, Outcome] | None:
        """What the model expects and what the job gave, or None if both refuse."""
        outcome: Outcome | JobFailedError
        try:
            outcome = self._rig.run(job, self._way())
        except JobFailedError as error:
            outcome = error

        def result() -> Outcome:
            if isinstance(outcome, JobFailedError):
                raise outcome
            return outcome

        try:
            return model(result), result()
        except RefusedError as refusal:
            with pytest.raises(JobFailedError, match=re.compile(str(refusal))):
                result()
            return None

    def _run_again(self, job: Job) -> Outcome:
        """The same job changes nothing, whichever way it comes, and makes a lost file again."""
        out = job.options["out"]
        before = _stored(out)
        # Weights may give other last digits.
        if job.command not in ("score", "embed") and self.scene.sometimes(0.4):
            lost = self._chance.choice(sorted(before))
            print(f"rm {out}/{lost}")
            storage.remove(f"{out}/{lost}")
        options = {name: value for name, value in job.options.items() if name != "overwrite"}
        outcome = self._rig.run(replace(job, options=options), self._way())
        assert _stored(out) == before
        return outcome

    def _way(self) -> str:
        return self._chance.choices(list(WAYS), list(WAYS.values()))[0]


def _stored(folder: str) -> dict[str, bytes]:
    """Its files, less the records of the latest run, and the size of the audit's sample, which depends on time."""
    records = ("plan.json", "manifest.json", "export.json")
    return {name: _AUDITED.sub(b"", data) for name, data in contents(folder).items() if name not in records}
