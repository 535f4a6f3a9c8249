"""This machine's real GPUs, as NVIDIA's driver sees them."""

import threading
from contextlib import suppress
from typing import Self

import pynvml

from tokenmill_worker.run import gpus


def card_names() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them. Empty without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    return gpus._visible_devices()


class Meter:
    """Asks about each card twenty times a second, while its block runs."""

    def __init__(self) -> None:
        self._handles = [gpus._find(name) for name in card_names()]
        self._memory = [[pynvml.nvmlDeviceGetMemoryInfo(handle).used] for handle in self._handles]
        self._use: list[int] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    @property
    def memory_taken(self) -> list[int]:
        """For each card, the most bytes that it used beyond those at the start."""
        return [max(samples) - samples[0] for samples in self._memory]

    @property
    def use(self) -> float | None:
        """The share of the time in which the first card ran a kernel, if the driver tells."""
        return sum(self._use) / len(self._use) / 100 if self._use else None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while self._handles and not self._done.wait(0.05):
            for handle, samples in zip(self._handles, self._memory, strict=True):
                samples.append(pynvml.nvmlDeviceGetMemoryInfo(handle).used)
            with suppress(pynvml.NVMLError_NotSupported):
                self._use.append(pynvml.nvmlDeviceGetUtilizationRates(self._handles[0]).gpu)
