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
