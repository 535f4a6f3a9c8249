from typing import Annotated

from msgspec import Meta

from tokenmill.jobs.derived import DerivedSpec
from tokenmill.jobs.fields import Locations, declare


class DedupSpec(DerivedSpec, tag="dedup"):
    """Remove exact and near copies of documents."""

    threshold: Annotated[float, Meta(gt=0, le=1)] = declare(
        "the least similarity of copies", default=0.8, metavar="FRACTION", either="similarity"
    )
    exact: bool = declare("remove only documents with the very same text", default=False, either="similarity")
    against: Locations = declare("also remove what these datasets hold", default=(), metavar="DIR", in_plan="content")
