from typing import Annotated, Literal

from msgspec import Meta

from tokenmill.jobs import shared
from tokenmill.jobs.base import FolderSpec
from tokenmill.jobs.derived import SOURCES
from tokenmill.jobs.fields import Location, Locations, Positive, Seed, declare

Format = Literal["npy", "megatron", "parquet", "datatrove", "llmc", "raw", "jsonl"]


class _SourceSpec(FolderSpec):
    source: Locations = declare(SOURCES, kw_only=False, metavar="DIR", in_plan="content")


class ExportSpec(_SourceSpec, tag="export"):
    """Convert datasets to the format that a trainer reads."""

    out: Location = declare(shared.OUT, metavar="DIR", in_plan="no")
    format: Format = declare("the layout that your trainer reads, or jsonl for the texts")
    shuffle: Seed | None = declare("shuffle documents across all shards, with this seed", default=None, metavar="SEED")
    pack: Positive | None = declare("pack documents into rows this long", default=None, metavar="LENGTH")
    split: Annotated[float, Meta(gt=0, lt=1)] | None = declare(
        "the rough share for validation", default=None, metavar="FRACTION"
    )
    part_size: Positive | None = declare("the most bytes of ids in one file", default=None, written="size")
    eos_token: str | None = declare(
        "the token between documents (default: the model's EOS)", default=None, metavar="TEXT"
    )
    labels: bool = declare("give text a labels column in parquet, as Axolotl needs", default=False)
    text: bool = declare("add the columns text, _file and _line, in parquet or jsonl", default=False)
