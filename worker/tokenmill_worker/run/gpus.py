"""Finds the GPUs that `--gpus` names, the cores nearest each, and their memory."""

import os
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml

from tokenmill.errors import UsageError
from tokenmill.wording import option

_WORD = 64


def find_gpus(gpus: str) -> list[tuple[str, tuple[int, ...]]]:
    """`gpus` is "all", or positions among the GPUs that this process may use, counted as CUDA counts them."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise UsageError(
            f"{option('gpus')} needs NVIDIA's driver, and NVML says: {error}. "
            f"Give this machine or container a GPU, or leave out {option('gpus')}."
        ) from None
    try:
        visible = _visible_devices()
        return [(visible[index], _nearest_cores(visible[index])) for index in _choose(gpus, len(visible))]
    except pynvml.NVMLError as error:
        raise UsageError(f"{option('gpus', gpus)}: NVML says: {error}. Check the GPUs with nvidia-smi.") from None
    finally:
        pynvml.nvmlShutdown()


def read_memory(gpu: str) -> tuple[int, int] | None:
    """The bytes in use on one of those GPUs, by whatever program, and its total."""
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(_kept_handle(gpu))
        return memory.used, memory.total
    return None


@cache
def _kept_handle(gpu: str) -> Any:
    pynvml.nvmlInit()
    return _find(gpu)


def _choose(gpus: str, count: int) -> list[int]:
    words = [str(index) for index in range(count or 1)] if gpus == "all" else [word.strip() for word in gpus.split(",")]
    if not all(word.isdecimal() for word in words):
        raise UsageError(f"{option('gpus', gpus)} is not a list of numbers such as 0,1, nor all.")
    for word in words:
        if int(word) >= count:
            given = os.environ.get("CUDA_VISIBLE_DEVICES")
            within = "" if given is None else f" (CUDA_VISIBLE_DEVICES={given})"
            raise UsageError(
                f"{option('gpus', gpus)}: there is no GPU {word}. This process sees {count}, counted from 0{within}."
            )
    return list(dict.fromkeys(map(int, words)))


def _visible_devices() -> list[str]:
    """Each GPU as `CUDA_VISIBLE_DEVICES` should name it.

    CUDA and NVML may number GPUs differently, so a name that this process was given is passed on as it is, and
    otherwise the UUID is used.
    """
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    if given is None:
        return _uuids()
    visible = []
    for name in map(str.strip, given.split(",")):
        if _find(name) is None:
            break  # as CUDA does at the first name that it does not know
        visible.append(name)
    if any(map(str.isdecimal, visible)):
        _check_same_numbers(given)
    return visible


def _check_same_numbers(given: str) -> None:
    """CUDA counts the fastest GPU first unless it is told otherwise, and NVML counts along the bus."""
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len(set(map(pynvml.nvmlDeviceGetName, _handles()))) > 1:
        raise UsageError(
            f"This machine has GPUs of several kinds, so CUDA_VISIBLE_DEVICES={given} may mean other ones to CUDA than "
            "to nvidia-smi. Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name the GPUs by their UUIDs."
        )


def _handles() -> list[Any]:
    return [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]


def _uuids() -> list[str]:
    return [pynvml.nvmlDeviceGetUUID(handle) for handle in _handles()]


def _find(name: str) -> Any:
    if name.startswith("MIG-"):
        return pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(pynvml.nvmlDeviceGetHandleByUUID(name))
    for index, uuid in enumerate(_uuids()):
        if name == str(index) or (name.startswith("GPU-") and uuid.startswith(name)):
            return pynvml.nvmlDeviceGetHandleByIndex(index)
    return None


def _nearest_cores(name: str) -> tuple[int, ...]:
    """Only cores that this process may use. If NVML names none of those, the worker stays unbound."""
    allowed = sorted(os.sched_getaffinity(0))
    try:
        mask = pynvml.nvmlDeviceGetCpuAffinity(_find(name), allowed[-1] // _WORD + 1)
    except pynvml.NVMLError_NotSupported:
        return ()
    return tuple(core for core in allowed if mask[core // _WORD] >> core % _WORD & 1)
