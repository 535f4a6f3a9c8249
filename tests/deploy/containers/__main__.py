"""Builds the images, runs this folder's tests in namespaces of their own, and removes what they made.

The tests and their engine share a network that has no way out. Other arguments than --pull go to pytest.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.deploy.containers.engine import SCRATCH_VARIABLE, remove_control_groups
from tests.deploy.containers.images import Builder
from tests.deploy.containers.programs import unpack
from tests.deploy.containers.site import TOKENIZER
from tests.support.programs import program
from tests.support.real_tokenizers import real_tokenizer


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test-deploy ARGS=", description=__doc__, allow_abbrev=False)
    parser.add_argument("--pull", action="store_true", help="take the base images from their registry")
    options, for_pytest = parser.parse_known_args()
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        sys.exit("These tests start a container engine from Debian's packages. Run them as root, on Debian.")

    unpack()
    for name in ("docker-compose", "kustomize", "minio"):
        program(name)
    real_tokenizer(TOKENIZER)
    with tempfile.TemporaryDirectory(prefix="tokenmill-deploy-") as folder:
        scratch = Path(folder)
        Builder(scratch, pull=options.pull).save_images()
        # When pytest ends, so does every process in its namespace.
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit $?', "sh"]
        tests = [sys.executable, "-m", "pytest", Path(__file__).parent, f"--basetemp={scratch}/tests", "--timeout=900"]
        try:
            return subprocess.call([*apart, *tests, *for_pytest], env=os.environ | {SCRATCH_VARIABLE: folder})
        finally:
            remove_control_groups(scratch)


if __name__ == "__main__":
    sys.exit(main())
