import pytest

from tests.seams.pipeline import Pipeline
from tests.seams.rig import Rig

FEW, MANY = 12, 240


@pytest.mark.parametrize(
    "seed", [*range(FEW), *(pytest.param(n, marks=pytest.mark.extended) for n in range(FEW, MANY))]
)
def test_pipeline(rig: Rig, seed: int) -> None:
    Pipeline(rig, seed).run()
