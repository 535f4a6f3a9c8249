"""Where a worker runs."""

import os

from msgspec import Struct


class Placement(Struct, frozen=True):
    """A worker's `CUDA_VISIBLE_DEVICES` and cores. Without them it inherits its parent's."""

    gpu: str | None = None
    cores: tuple[int, ...] = ()
    # How many layers of the weights go to the GPU. -1 is all.
    gpu_layers: int = 0

    def enter(self) -> None:
        """Call it before llama.cpp is loaded, and before any thread is started."""
        if self.gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        if self.cores:
            os.sched_setaffinity(0, self.cores)


def place(gpus: str | None, gpu_layers: int | str = 0) -> list[Placement]:
    """One for each GPU. Layers without `gpus` go wherever llama.cpp puts them, as on a Mac."""
    layers = -1 if gpu_layers == "all" else min(int(gpu_layers), 2**16)
    if gpus is None:
        return [Placement(gpu_layers=layers)] if layers else []
    from tokenmill_worker.run.gpus import find_gpus

    return [Placement(gpu, cores, layers) for gpu, cores in find_gpus(gpus)]
