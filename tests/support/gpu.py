"""Has workers believe that llama.cpp finds a GPU. It finds none, so their layers stay on the processor."""

import os


def install() -> None:
    """`GPU_LOG` gets a line for each load: the worker's GPU, its cores and its layers."""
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
            log.write(f"{os.environ.get('CUDA_VISIBLE_DEVICES')} {os.sched_getaffinity(0)} {gpu_layers}\n")
        return load(weights, gpu_layers)

    module.can_offload, module.Weights._load = lambda: True, logged
