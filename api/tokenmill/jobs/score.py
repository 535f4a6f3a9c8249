from typing import ClassVar

from tokenmill.jobs import shared
from tokenmill.jobs.fields import Location, Model, declare
from tokenmill.jobs.files import LengthSpec
from tokenmill.jobs.shared import ContextLength


class ScoreDatasetSpec(LengthSpec, tag="score-dataset"):
    """Add each document's loss under a model."""

    needs_weights: ClassVar[bool] = True

    model: Model = declare(shared.MODEL_WITH_WEIGHTS, in_plan="content")
    out: Location = declare(shared.OUT, metavar="DIR", in_plan="no")
    context: ContextLength | None = declare(shared.CONTEXT, default=None, group=shared.THE_MODEL)
    column: str | None = declare(
        "call the new columns NAME and NAME_scored (default: loss and scored)",
        default=None,
        flag="--as",
        metavar="NAME",
    )

    def check(self) -> None:
        super().check()
        shared.check_column(self.column)
