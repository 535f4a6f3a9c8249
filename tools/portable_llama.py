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


def portable_wheel() -> Path:
    """It is built once for each version and recipe, which takes about ten minutes on two cores."""
    (pin,) = re.findall(r"(?m)^llama-cpp-python==\S+", (ROOT / "requirements/dev.txt").read_text())
    recipe = b"".join(path.read_bytes() for path in sorted(RECIPE.parent.glob("*.cmake")))
    folder = DOWNLOADS / f"portable-llama-{hashlib.sha256(pin.encode() + recipe).hexdigest()[:12]}"
    with locked(folder):
        if not any(folder.glob("*.whl")):
            # Outside pip's cache, where other projects would pick up this trimmed build.
            command = [sys.executable, "-m", "pip", "wheel", "--no-cache-dir", "--no-deps", "--wheel-dir", folder, pin]
            subprocess.run(command, env=os.environ | {"CMAKE_ARGS": f"-C'{RECIPE}'"}, check=True)
    return next(folder.glob("*.whl"))


if __name__ == "__main__":
    print(shutil.copy(portable_wheel(), sys.argv[1]))
