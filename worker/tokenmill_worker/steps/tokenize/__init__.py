"""The step that turns files into a dataset. With a `format`, the phases of an export follow its own."""

from collections.abc import Iterator
from functools import cached_property

from tokenmill import layout, storage
from tokenmill.jobs import DatasetSpec, ExportSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.base import Step
from tokenmill_worker.steps.tokenize import finishing, planning
from tokenmill_worker.steps.tokenize.finishing import stored_rejects
from tokenmill_worker.steps.tokenize.shard import run_shard
from tokenmill_worker.steps.tokenize.small_job import write_documents
from tokenmill_worker.store.dataset import DatasetFolder

__all__ = ["Tokenize", "stored_rejects", "write_documents"]


class Tokenize(Step):
    """Its result is the manifest. Under "job" that has what is true of this run only, and under "export" any export."""

    spec: DatasetSpec
    folder: DatasetFolder

    def claim(self) -> str:
        spec = self.spec
        with planning.drafted(spec, self.context) as drafted:
            self.folder, plan = drafted.plan.claim(
                planning.location(spec), overwrite=spec.overwrite, tick=self.context.tick
            )
        if spec.format:
            from tokenmill_worker.store.export import check_room

            check_room(self._export_spec.out, spec.format, plan.id, overwrite=spec.overwrite)
        self._tokenizing, self.learnt = planning.begin(spec, drafted, self.folder, plan)
        return plan.id

    def open(self) -> None:
        self.folder = DatasetFolder(self.learnt["folder"], self.plan, self.context.tick)

    def phases(self) -> Iterator[Phase]:
        if not self.passed:
            yield self._tokenizing
        elif self.spec.format and isinstance(self._export_outcome, Phase):
            yield self._export_outcome

    def run_task(self, phase: str, index: int) -> Counts:
        if phase == "tokenize":
            schema = self.learnt["schema"]
            return run_shard(self.spec, self.folder, self.learnt["date"], index, self.context, schema=schema)
        return self._export().run_task(phase, index)

    def finish(self) -> Json:
        export = {"export": self._export_outcome} if self.spec.format else {}
        return self._manifest | {"job": {"resumed_bytes": self.learnt["resumed"]}} | export

    @cached_property
    def _manifest(self) -> Json:
        """The first call after the shards writes it."""
        if self.passed == ["tokenize"]:
            return finishing.finish(self.spec, self.folder, self.learnt["facts"])
        return layout.read_manifest(self.folder.location) or {}

    @cached_property
    def _export_outcome(self) -> Phase | Json:
        if not self._manifest:
            raise self.folder.lacks("its manifest")
        return self._export().proceed()

    def _export(self) -> Step:
        # The exporters are imported only if they are needed, which keeps a plain job's start quick.
        from tokenmill_worker.steps.export import ExportStep

        step = ExportStep(self._export_spec, self.context, self.learnt.get("export"), passed=self.passed)
        self.learnt["export"] = step.plan
        return step

    @cached_property
    def _export_spec(self) -> ExportSpec:
        spec = self.spec
        assert spec.out and spec.format
        return ExportSpec(
            source=spec.out,
            out=storage.join(spec.out, spec.format),
            format=spec.format,
            # With `append_eos` the manifest names the token.
            eos_token=None if spec.append_eos else spec.eos_token,
            overwrite=spec.overwrite,
            run=spec.run,
        )
