from typing import ClassVar, Literal

from tokenmill.errors import UsageError
from tokenmill.jobs import shared
from tokenmill.jobs.fields import Location, Model, Natural, declare
from tokenmill.jobs.files import FilesSpec
from tokenmill.jobs.shared import ContextLength, Pooling
from tokenmill.wording import option


class EmbedDatasetSpec(FilesSpec, tag="embed-dataset"):
    """Add each document's embedding."""

    needs_weights: ClassVar[bool] = True

    model: Model = declare(shared.MODEL_WITH_WEIGHTS, in_plan="content")
    out: Location = declare(shared.OUT, metavar="DIR", in_plan="no")
    context: ContextLength | None = declare(shared.CONTEXT, default=None, group=shared.THE_MODEL)
    prefix: str = declare(shared.PREFIX, default="", metavar="TEXT", group=shared.THE_MODEL)
    pooling: Pooling | None = declare(shared.POOLING, default=None, group=shared.THE_MODEL)
    overlong: Literal["mean", "split", "drop", "truncate"] = declare(
        "a document longer than the context gets the mean of its chunks, or a row for each; "
        "drop and truncate are for one over the most tokens in a document",
        default="mean",
        group=shared.THE_MODEL,
    )
    overlap: Natural = declare("with split, the most tokens that a chunk repeats", default=0, group=shared.THE_MODEL)
    column: str = declare("the new column's name", default="embedding", flag="--as", metavar="NAME")

    def check(self) -> None:
        super().check()
        shared.check_column(self.column)
        if self.max_length and self.overlong in ("mean", "split"):
            raise UsageError(
                f"With {option('max_length')}, give {option('overlong', 'drop')} or {option('overlong', 'truncate')}. "
                f"To size the chunks, use {option('context')}."
            )
        if self.overlap and self.overlong != "split":
            raise UsageError(f"{option('overlap')} needs {option('overlong', 'split')}.")
