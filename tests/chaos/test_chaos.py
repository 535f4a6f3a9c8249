from pathlib import Path

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.run import run


@pytest.mark.slow
def test_one_fault_of_each_kind_changes_no_token(tmp_path: Path) -> None:
    outcome = run(tmp_path, seed=1, faults=len(FAULTS), say=print)
    assert outcome.faults.keys() == FAULTS.keys()
    assert outcome.datasets >= 2 and outcome.exports >= 2
