from tokenmill.errors import UsageError
from tokenmill.jobs import shared
from tokenmill.jobs.export import Format
from tokenmill.jobs.fields import OptionalLocation, declare
from tokenmill.jobs.files import LengthSpec
from tokenmill.wording import option


class DatasetSpec(LengthSpec, tag="dataset"):
    """Tokenize files into a dataset of token arrays."""

    out: OptionalLocation = declare(shared.OUT, default=None, metavar="DIR", in_plan="no")
    # A count has a scratch folder, and an export a plan of its own, so one dataset can be exported in several formats.
    count: bool = declare("give the totals, and write no tokens", default=False, in_plan="no")
    format: Format | None = declare(
        "also export to a folder of this name, as the last step", default=None, in_plan="no"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out is None and not self.count:
            raise UsageError(
                f"A dataset needs an output folder. Give {option('out')}, "
                f"or {option('count', True)} for the totals alone."
            )
