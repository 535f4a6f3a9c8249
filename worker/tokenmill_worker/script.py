"""The `tokenmill` script of the full distribution: the same command line, with the shortest way to a worker."""

import gc
import os

from tokenmill import cli
from tokenmill.plugin import register
from tokenmill_worker import plugin


def main() -> int:
    # Nothing here multiplies matrices, and OpenBLAS would start a thread for each core as NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    plugin.owns_process = True
    register(plugin)
    code = cli.main()
    # Spares the collection of every module's objects at exit.
    gc.freeze()
    return code
