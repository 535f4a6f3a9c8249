"""The step that turns files into a dataset. With a `format`, the phases of an export follow its own."""

from msgspec.structs import replace

from tokenmill import layout, storage
from tokenmill.jobs import DatasetSpec, ExportSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.tokenize.finishing import finish, stored_rejects
from tokenmill_worker.steps.tokenize.planning import begin
from tokenmill_worker.steps.tokenize.shard import run_shard
from tokenmill_worker.steps.tokenize.small_job import write_documents

__all__ = ["advance", "run", "stored_rejects", "write_documents"]


def advance(spec: DatasetSpec, finished: Phase | None, context: Context) -> Phase | Json:
    """The result is the manifest. Under "job" it has what is true of this run only, and under "export" any export."""
    if finished is None:
        return begin(spec, context)
    job = {"resumed_bytes": finished.state["resumed"]}
    is_own = finished.name == "tokenize"
    manifest = finish(spec, finished.state, context) if is_own else None
    if manifest and not spec.format:
        return manifest | {"job": job}
    from tokenmill_worker.steps import export

    outcome = export.advance(_export(spec), None if is_own else finished, context)
    if isinstance(outcome, Phase):
        return replace(outcome, state=outcome.state | {"resumed": job["resumed_bytes"]})
    return {**(manifest or layout.read_manifest(str(spec.out)) or {}), "job": job, "export": outcome}


def run(spec: DatasetSpec, phase: Phase, index: int, context: Context) -> Counts:
    if phase.name == "tokenize":
        return run_shard(spec, phase.state, index, context)
    from tokenmill_worker.steps import export

    return export.run(_export(spec), phase, index, context)


def _export(spec: DatasetSpec) -> ExportSpec:
    assert spec.out and spec.format
    return ExportSpec(
        source=spec.out,
        out=storage.join(spec.out, spec.format),
        format=spec.format,
        # With `--append-eos` the manifest names the token.
        eos_token=None if spec.append_eos else spec.eos_token,
        overwrite=spec.overwrite,
        run=spec.run,
    )
