"""Has workers believe that llama.cpp finds a GPU. If it finds none, their layers stay on the processor."""

import os
import subprocess
from pathlib import Path


def build_nvml(folder: Path) -> Path:
    """Put the stand-in for NVIDIA's library in a folder for `LD_LIBRARY_PATH`."""
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


def install() -> None:
    """`GPU_LOG` gets a line for each load: the worker's GPU, its cores and its layers.

    With `GPU_FAULT`, waiting for a call ends the process as `ggml_cuda_error` does, with that reason.
    """
    import importlib.abc
    import importlib.machinery
    import sys

    class Finder(importlib.abc.MetaPathFinder):
        """It waits for the import, since llama.cpp must not be loaded before a worker is pinned."""

        def find_spec(self, name, path, target=None):
            if name != "tokenmill_worker.llama.weights":
                return None
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), _pretend(module))
            return spec

    sys.meta_path.insert(0, Finder())


def _pretend(module) -> None:
    load = module.Weights._load

    def logged(weights, gpu_layers):
        with open(os.environ.get("GPU_LOG", os.devnull), "a") as log:
            log.write(f"{os.environ.get('CUDA_VISIBLE_DEVICES')} {sorted(os.sched_getaffinity(0))} {gpu_layers}\n")
        return load(weights, gpu_layers)

    module.can_offload, module.Weights._load = lambda: True, logged
    if reason := os.environ.get("GPU_FAULT"):
        module.llama_cpp.llama_synchronize = lambda context: _abort(reason)


def _abort(reason: str) -> None:
    from tokenmill_worker.llama.library import load_library

    library, error = load_library(), 4
    library.ggml_log_internal(error, b"CUDA error: %s\n", reason.encode())
    library.ggml_log_internal(error, b"  current device: 0, in function synchronize at ggml-cuda.cu:1\n")
    library.ggml_abort(b"ggml-cuda.cu", 2, b"CUDA error")
