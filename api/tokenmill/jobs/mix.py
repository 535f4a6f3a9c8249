from typing import Annotated

from msgspec import Meta

from tokenmill.jobs.derived import DerivedSpec
from tokenmill.jobs.fields import OptionalSeveral, Seed, declare


class MixSpec(DerivedSpec, tag="mix"):
    """Join datasets, or draw from them by weight."""

    weights: OptionalSeveral[Annotated[float, Meta(ge=0, le=1e18)]] = declare(
        "each dataset's share of the tokens", default=None, written="commas"
    )
    tokens: Annotated[int, Meta(gt=0, lt=2**62)] | None = declare(
        "how many to draw (default: all that fits)", default=None, written="count"
    )
    max_epochs: Annotated[float, Meta(gt=0, le=10_000)] = declare("how often data may be used", default=1.0)
    seed: Seed = declare("chooses the documents", default=0)
