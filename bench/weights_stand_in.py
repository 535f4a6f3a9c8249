"""Times the host's share of `score`: `weights_stand_in.py MODEL`. It runs under any release of tokenmill.

llama.cpp is told that it has a GPU, and its calls are replaced by ones that return at once with ready-made logits.
Those fill as much memory as real ones would. Prints a document's loss, the tokens a second, and the cores in use.
"""

import ctypes
import os
import sys
import time

import llama_cpp
import numpy as np

from tokenmill_worker.llama import weights as door
from tokenmill_worker.llama.inference import losses
from tokenmill_worker.llama.weights_file import WeightsFile

DOCUMENTS, LENGTH = 24, 513


def main(model: str) -> None:
    door.can_offload = lambda: True
    weights = door.Weights(WeightsFile(model), gpu_layers=-1)
    weights.threads = len(os.sched_getaffinity(0))
    chance = np.random.default_rng(0)
    rows = 3 * chance.standard_normal((64, weights.vocabulary_size), np.float32)
    logits = np.tile(rows, (weights.batch // len(rows), 1))
    llama_cpp.llama_decode = lambda context, batch: 0
    llama_cpp.llama_get_logits = lambda context: logits.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
    documents = list(chance.integers(0, weights.vocabulary_size, (DOCUMENTS, LENGTH)))

    # Release 0.2.0 overwrites the logits, so only its first call's loss means anything. Its speed is the same after.
    (loss,), _ = losses(weights, [documents[0][:200]], context=2048)
    losses(weights, documents[:8], context=2048)
    started, cpu_before = time.perf_counter(), time.process_time()
    _, counts = losses(weights, documents, context=2048)
    seconds = time.perf_counter() - started
    print(loss, counts.sum() / seconds, (time.process_time() - cpu_before) / seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
