from typing import Annotated

from msgspec import Meta

from tokenmill.jobs.derived import DerivedSpec
from tokenmill.jobs.fields import Locations, Positive, declare


class DecontaminateSpec(DerivedSpec, tag="decontaminate"):
    """Remove documents that hold the items of test sets."""

    against: Locations = declare("test sets, as datasets", metavar="DIR", in_plan="content")
    ngram: Positive = declare("words in an n-gram", default=8)
    overlap: Annotated[float, Meta(ge=0, lt=1)] = declare(
        "remove a document that holds more than this share of one item's n-grams", default=0.5, metavar="FRACTION"
    )
