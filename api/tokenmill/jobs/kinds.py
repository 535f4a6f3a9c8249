"""What is known of all kinds of job together. This imports every spec."""

from typing import get_args

from tokenmill.jobs.base import BaseSpec, kind_of
from tokenmill.jobs.embed import EmbedDatasetSpec
from tokenmill.jobs.registry import LONG_JOBS
from tokenmill.jobs.score import ScoreDatasetSpec
from tokenmill.jobs.small import SmallSpec

WeightsDatasetSpec = ScoreDatasetSpec | EmbedDatasetSpec

SMALL_SPECS: tuple[type[BaseSpec], ...] = get_args(SmallSpec)
ALL_SPECS = (*SMALL_SPECS, *(row.spec for row in LONG_JOBS.values()))

SMALL_KINDS = frozenset(map(kind_of, SMALL_SPECS))
WEIGHTS_KINDS = frozenset(kind_of(spec) for spec in ALL_SPECS if spec.needs_weights)
