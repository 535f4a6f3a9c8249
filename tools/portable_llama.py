"""A wheel of the pinned llama-cpp-python that runs on any processor: `python -m tools.portable_llama FOLDER`."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tools.llama_source import DOWNLOADS, locked

ROOT = Path(__file__).parent.parent
RECIPE = ROOT / "cmake/portable-llama.cmake"


def _pin() -> str:
    (pin,) = re.findall(r"(?m)^llama-cpp-python==\S+", (ROOT / "requirements/dev.txt").read_text())
    return pin


def build_name(more_steps: str = "") -> str:
    """A name for a cached build, which changes with the version and the recipe."""
    recipe = "".join(path.read_text() for path in sorted(RECIPE.parent.glob("*.cmake")))
    return f"portable-llama-{hashlib.sha256((_pin() + recipe + more_steps).encode()).hexdigest()[:12]}"


def portable_wheel() -> Path:
    """It is built once for each version and recipe, which takes about ten minutes on two cores."""
    folder, pin = DOWNLOADS / build_name(), _pin()
    with locked(folder):
        if not any(folder.glob("*.whl")):
            # Outside pip's cache, where other projects would pick up this trimmed build.
            command = [sys.executable, "-m", "pip", "wheel", "--no-cache-dir", "--no-deps", "--wheel-dir", folder, pin]
            subprocess.run(command, env=os.environ | {"CMAKE_ARGS": f"-C'{RECIPE}'"}, check=True)
    return next(folder.glob("*.whl"))


if __name__ == "__main__":
    print(shutil.copy(portable_wheel(), sys.argv[1]))
