"""The folders mirror the source: `api/` and `worker/` hold the tests of those packages."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
