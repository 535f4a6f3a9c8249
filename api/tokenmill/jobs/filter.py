from typing import Any

from msgspec.structs import force_setattr

from tokenmill.errors import LimitError, UsageError
from tokenmill.jobs import shared
from tokenmill.jobs.base import FolderSpec
from tokenmill.jobs.derived import SOURCES
from tokenmill.jobs.fields import Locations, OneOrSeveral, OptionalLocation, declare
from tokenmill.wording import option

MAX_CONDITIONS = 100


class _Sources(FolderSpec):
    sources: Locations = declare(SOURCES, kw_only=False, metavar="DIR", in_plan="content")


class FilterSpec(_Sources, tag="filter"):
    """Keep the documents that meet SQL conditions, are in some languages, or pass rules on quality."""

    out: OptionalLocation = declare(shared.OUT, default=None, metavar="DIR", in_plan="no")
    where: OneOrSeveral = declare("a condition on length, text, the columns and the signals", default=(), metavar="SQL")
    language: OneOrSeveral = declare("keep these languages, such as en,de", default=(), written="commas")
    rules: OneOrSeveral = declare("rules on quality and repetition: gopher, fineweb", default=(), written="commas")
    count: bool = declare("say what each condition would remove, and write nothing", default=False, in_plan="no")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("where", "language", "rules"):
            given = getattr(self, name)
            if isinstance(given, str):
                given = [given] if name == "where" else [each.strip() for each in given.split(",")]
            force_setattr(self, name, tuple(given) if isinstance(given, list) else given)

    def check(self) -> None:
        super().check()
        if not (self.where or self.language or self.rules):
            raise UsageError(
                f"There is nothing to filter by. Give {option('where')}, {option('language')} or {option('rules')}."
            )
        if len(self.where) > MAX_CONDITIONS:
            raise LimitError(f"{option('where')} has over {MAX_CONDITIONS} conditions. Join some with AND.")
        if self.out is None and not self.count:
            raise UsageError(
                f"A dataset needs an output folder. Give {option('out')}, or {option('count', True)} for a dry run."
            )

    def plan_options(self) -> dict[str, Any]:
        """A lone condition is stored as a string."""
        return super().plan_options() | ({"where": self.where[0]} if len(self.where) == 1 else {})
