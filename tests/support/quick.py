"""`make quick` leaves out the tests that are marked `slow`, and those that start a server or the installed command.

The helpers that start one call `skip_if_quick`, so a new test needs no mark for that.
"""

import os

import pytest


def skip_if_quick() -> None:
    if os.environ.get("QUICK_TESTS"):
        pytest.skip("starts a server or the installed command")
