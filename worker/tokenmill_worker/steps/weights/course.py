"""The order of such a job's phases: tokenize if the inputs are files, run the weights, and write."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from tokenmill import layout, storage
from tokenmill.errors import DatasetError, StorageError, UsageError
from tokenmill.jobs import DatasetSpec, WeightsDatasetSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.tokenize import Tokenize
from tokenmill_worker.steps.weights.job import WeightsJob, WeightsSpec
from tokenmill_worker.store.dataset import DatasetFolder

# Inside the output folder, until the job is finished.
TOKENIZED = ".tokenized"
# A list of files may be long, and each look is a request on S3.
_INPUTS_LOOKED_AT = 100
# The fields of `DatasetSpec` that are not about reading files.
_COMMON = {"model", "overrides", "inputs", "out", "cwd", "run", "overwrite", "engine"}


class Course:
    """A step, as `steps.Step` has it. Only the first `advance` has the model, so phases carry the `WeightsSpec`."""

    def __init__(self, job: type[WeightsJob]) -> None:
        self._job = job

    def advance(self, spec: WeightsDatasetSpec, finished: Phase | None, context: Context) -> Phase | Json:
        order = _order(spec, finished) if finished else self._begin(spec, context)
        outcome = _result(spec, finished) or self._advance(order, finished, context)
        if isinstance(outcome, Phase):
            return replace(outcome, state=outcome.state | {"order": msgspec.to_builtins(replace(order, spec=None))})
        _remove_tokenized(spec, context)
        return outcome

    def run(self, spec: WeightsDatasetSpec, phase: Phase, index: int, context: Context) -> Counts:
        if phase.name == "tokenize":
            return Tokenize.run(_tokenizing(spec), phase, index, context)
        return Counts() if _result(spec, phase) else self._job.run(_order(spec, phase), phase, index, context)

    def _begin(self, spec: WeightsDatasetSpec, context: Context) -> WeightsSpec:
        """Whatever the model cannot do is refused now, before any file is read."""
        from_files = not any(map(_is_dataset, spec.inputs[:_INPUTS_LOOKED_AT]))
        if not from_files:
            _refuse_file_options(spec)
        sources = (storage.join(spec.out, TOKENIZED),) if from_files else spec.inputs
        return self._job.order(spec, sources, from_files, context)

    def _advance(self, order: WeightsSpec, finished: Phase | None, context: Context) -> Phase | Json:
        if order.from_files and (finished is None or finished.name == "tokenize"):
            outcome = Tokenize.advance(_tokenizing(order.spec), finished, context)
            if isinstance(outcome, Phase):
                return outcome
            finished = None
        try:
            return self._job.advance(order, finished, context)
        except DatasetError:
            with suppress(DatasetError):
                if layout.read_manifest(order.out):
                    _remove_tokenized(order.spec, context)
            raise


def _order(spec: WeightsDatasetSpec, phase: Phase) -> WeightsSpec:
    return replace(msgspec.convert(phase.state["order"], WeightsSpec), spec=spec)


def _result(spec: WeightsDatasetSpec, phase: Phase | None) -> Json | None:
    """For a task that runs again after the end, when the tokenized files are gone."""
    manifest = layout.read_manifest(spec.out) if phase and phase.name != "tokenize" else None
    return manifest if manifest and phase and manifest["plan"] == phase.key else None


def _tokenizing(spec: WeightsDatasetSpec) -> DatasetSpec:
    fields: dict[str, Any] = {
        name: getattr(spec, name) for name in DatasetSpec.__struct_fields__ if hasattr(spec, name)
    }
    fields["out"] = storage.join(spec.out, TOKENIZED)
    if spec.kind == "embed-dataset" and fields["overlong"] in ("mean", "split"):
        del fields["overlong"]
    return DatasetSpec(**fields)


def _is_dataset(location: str) -> bool:
    with suppress(StorageError, DatasetError):
        return not location.startswith(("http://", "https://")) and layout.read_plan(location) is not None
    return False


def _refuse_file_options(spec: WeightsDatasetSpec) -> None:
    given, plain = _tokenizing(spec), DatasetSpec(model="", inputs=(), out="")
    for name in plain.__struct_fields__:
        if name not in _COMMON and getattr(given, name) != getattr(plain, name):
            flag = {"add_special": "no-add-special", "template_vars": "template-var"}.get(name, name.replace("_", "-"))
            raise UsageError(f"--{flag} is for files, and the input is a dataset, which is tokenized already.")


def _remove_tokenized(spec: WeightsDatasetSpec, context: Context) -> None:
    folder = DatasetFolder(storage.join(spec.out, TOKENIZED), "", context.tick)
    # The manifest goes first, so that a removal which is cut short leaves a dataset that can resume.
    folder.reopen()
    folder.remove_tree(folder.location)
