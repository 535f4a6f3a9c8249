"""Every kind of long job. A row here gives it a command, an endpoint and a place in `Client.submit`.

A row only names its spec and its step, so that a list of the commands imports neither.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tokenmill.jobs.base import LongSpec


class LongJob(NamedTuple):
    # Each as "module:Class". Only a worker imports the step.
    spec_name: str
    step: str
    # None if a command of another shape submits it.
    command: str | None
    endpoint: str
    # What it does, in the list of commands and in OpenAPI.
    summary: str
    # The function in `cli.reports` that prints its result.
    report: str = "dataset"

    @property
    def spec(self) -> "type[LongSpec]":
        module, _, name = self.spec_name.partition(":")
        spec: type[LongSpec] = getattr(import_module(module), name)
        return spec

    @property
    def module(self) -> str:
        return self.step.partition(":")[0]


_SPECS, _STEPS = "tokenmill.jobs", "tokenmill_worker.steps"
# By kind, which is the spec's tag.
LONG_JOBS = {
    "dataset": LongJob(
        f"{_SPECS}.tokenize:DatasetSpec",
        f"{_STEPS}.tokenize:Tokenize",
        "tokenize",
        "/api/datasets",
        "Tokenize files into a dataset of token arrays.",
        report="tokenized",
    ),
    "strip": LongJob(
        f"{_SPECS}.strip:StripSpec",
        f"{_STEPS}.strip:Strip",
        "strip",
        "/api/strip",
        "Take menus, footers and other repeated lines off web pages.",
    ),
    "dedup": LongJob(
        f"{_SPECS}.dedup:DedupSpec",
        f"{_STEPS}.dedup:Dedup",
        "dedup",
        "/api/dedup",
        "Remove exact and near copies of documents.",
    ),
    "decontaminate": LongJob(
        f"{_SPECS}.decontaminate:DecontaminateSpec",
        f"{_STEPS}.decontaminate:Decontaminate",
        "decontaminate",
        "/api/decontaminate",
        "Remove documents that hold the items of test sets.",
    ),
    "filter": LongJob(
        f"{_SPECS}.filter:FilterSpec",
        f"{_STEPS}.filter:Filter",
        "filter",
        "/api/filter",
        "Keep the documents that meet SQL conditions, are in some languages, or pass rules on quality.",
        report="filtered",
    ),
    "mix": LongJob(
        f"{_SPECS}.mix:MixSpec",
        f"{_STEPS}.mix:Mix",
        "mix",
        "/api/mix",
        "Join datasets, or draw from them by weight.",
    ),
    "score-dataset": LongJob(
        f"{_SPECS}.score:ScoreDatasetSpec",
        f"{_STEPS}.score:Score",
        "score",
        "/api/score-datasets",
        "Add each document's loss under a model.",
        report="timed",
    ),
    "embed-dataset": LongJob(
        f"{_SPECS}.embed:EmbedDatasetSpec",
        f"{_STEPS}.embed:Embed",
        "embed",
        "/api/embed-datasets",
        "Add each document's embedding.",
        report="timed",
    ),
    "export": LongJob(
        f"{_SPECS}.export:ExportSpec",
        f"{_STEPS}.export:ExportStep",
        "export",
        "/api/exports",
        "Convert datasets to the format that a trainer reads.",
        report="export",
    ),
    "metadata-folder": LongJob(
        f"{_SPECS}.metadata:MetadataFolderSpec",
        f"{_STEPS}.metadata:MetadataFolder",
        None,
        "/api/metadata-folders",
        "Write a JSON file for each model in some folders.",
    ),
}
