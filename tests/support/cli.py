"""The installed `tokenmill` command, run as a user runs it."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.support.quick import skip_if_quick

SCRIPT = str(Path(sys.executable).with_name("tokenmill"))


@dataclass(frozen=True)
class Run:
    code: int
    output: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.output.decode()


def tokenmill(
    *arguments: object, code: int = 0, stdin: bytes = b"", cwd: Path | None = None, env: Mapping[str, str] = {}
) -> Run:
    """Run the command, and check that it exits with `code` and prints no traceback."""
    skip_if_quick()
    command = [SCRIPT, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env={**os.environ, **env})
    run = Run(done.returncode, done.stdout, done.stderr.decode())
    assert run.code == code, run.stderr
    assert "Traceback" not in run.stderr, run.stderr
    return run
