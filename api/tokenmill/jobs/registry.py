"""Every kind of long job. A row here gives it a command, an endpoint and a place in `Client.submit`."""

from typing import NamedTuple, get_args

from tokenmill.jobs.base import BaseSpec, LongSpec, kind_of
from tokenmill.jobs.decontaminate import DecontaminateSpec
from tokenmill.jobs.dedup import DedupSpec
from tokenmill.jobs.embed import EmbedDatasetSpec
from tokenmill.jobs.export import ExportSpec
from tokenmill.jobs.filter import FilterSpec
from tokenmill.jobs.metadata import MetadataFolderSpec
from tokenmill.jobs.mix import MixSpec
from tokenmill.jobs.score import ScoreDatasetSpec
from tokenmill.jobs.small import SmallSpec
from tokenmill.jobs.strip import StripSpec
from tokenmill.jobs.tokenize import DatasetSpec


class LongJob(NamedTuple):
    spec: type[LongSpec]
    # As "module:Class". Only a worker imports it.
    step: str
    # None if a command of another shape submits it.
    command: str | None
    endpoint: str
    # The function in `cli.reports` that prints its result.
    report: str = "dataset"

    @property
    def module(self) -> str:
        return self.step.partition(":")[0]


_STEPS = "tokenmill_worker.steps"
_ROWS = [
    LongJob(DatasetSpec, f"{_STEPS}.tokenize:Tokenize", "tokenize", "/api/datasets", report="tokenized"),
    LongJob(StripSpec, f"{_STEPS}.strip:Strip", "strip", "/api/strip"),
    LongJob(DedupSpec, f"{_STEPS}.dedup:Dedup", "dedup", "/api/dedup"),
    LongJob(DecontaminateSpec, f"{_STEPS}.decontaminate:Decontaminate", "decontaminate", "/api/decontaminate"),
    LongJob(FilterSpec, f"{_STEPS}.filter:Filter", "filter", "/api/filter", report="filtered"),
    LongJob(MixSpec, f"{_STEPS}.mix:Mix", "mix", "/api/mix"),
    LongJob(ScoreDatasetSpec, f"{_STEPS}.score:Score", "score", "/api/score-datasets", report="timed"),
    LongJob(EmbedDatasetSpec, f"{_STEPS}.embed:Embed", "embed", "/api/embed-datasets", report="timed"),
    LongJob(ExportSpec, f"{_STEPS}.export:ExportStep", "export", "/api/exports", report="export"),
    LongJob(MetadataFolderSpec, f"{_STEPS}.metadata:MetadataFolder", None, "/api/metadata-folders"),
]

LONG_JOBS = {kind_of(row.spec): row for row in _ROWS}
SMALL_SPECS: tuple[type[BaseSpec], ...] = get_args(SmallSpec)


def all_specs() -> tuple[type[BaseSpec], ...]:
    return (*SMALL_SPECS, *(row.spec for row in LONG_JOBS.values()))


SMALL_KINDS = frozenset(map(kind_of, SMALL_SPECS))
WEIGHTS_KINDS = frozenset(kind_of(spec) for spec in all_specs() if spec.needs_weights)
