"""Where tokenmill keeps what it can rebuild or fetch again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`TOKENMILL_CACHE`, or `tokenmill` in the user's cache. It may not exist yet."""
    if chosen := os.environ.get("TOKENMILL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenmill"
