import pytest

from tests.seams.pipeline import Pipeline
from tests.seams.rig import Rig
from tests.seams.steps import STEPS
from tokenmill.jobs import LONG_JOBS

FEW, MANY = 12, 240


@pytest.mark.parametrize(
    "seed", [*range(FEW), *(pytest.param(n, marks=pytest.mark.extended) for n in range(FEW, MANY))]
)
def test_pipeline(rig: Rig, seed: int) -> None:
    Pipeline(rig, seed).run()


def test_every_step_has_a_model() -> None:
    assert {job.command for job in LONG_JOBS.values() if job.command} == {*STEPS, "export"}
