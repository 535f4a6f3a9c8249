"""Run llama.cpp on a thread with a large stack, and keep what it logs there from the rest of the program."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p
from typing import TypeVar

from tokenmill.errors import ModelError
from tokenmill_worker.llama.library import library_path, load_library

T = TypeVar("T")

# std::regex recurses once for each character of a match, at up to 600 bytes. Only touched pages cost memory, but
# clusters limit address space too, so only a long text gets the whole stack.
_SHORT_TEXT, _SHORT_STACK, _LONG_STACK = 2**14, 2**25, 2**30
_LOG_LEVEL_ERROR = 4
_DEVICE_TYPE_GPU = 1
_LogCallback = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)

_this_thread = threading.local()
# The size of new stacks and llama.cpp's log callback are both settings of the whole process.
_settings = threading.Lock()
_running: set[threading.Thread] = set()
# The callback that the program had set, and its argument.
_their_callback, _their_data = c_void_p(), c_void_p()
# CUDA starts once in a process, and says only then why it finds no GPU.
_backend_errors: list[str] = []


def _start_child() -> None:
    """The fork itself must not take the lock: it may be waiting for a load that needs it."""
    global _settings
    _settings = threading.Lock()
    _running.clear()


os.register_at_fork(after_in_child=_start_child)


def on_large_stack(work: Callable[[], T], *, text_size: int = 0) -> T:
    """Run `work` on a new thread, unless this is one with room enough. Signals still reach the waiting caller."""
    stack_size = _SHORT_STACK if text_size <= _SHORT_TEXT else _LONG_STACK
    if getattr(_this_thread, "stack_size", 0) >= stack_size:
        return work()
    results: list[T] = []
    failures: list[BaseException] = []

    def run() -> None:
        _this_thread.stack_size, _this_thread.errors = stack_size, []
        try:
            with _our_log():
                results.append(work())
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=run, name="llama.cpp", daemon=True)
    with _settings:
        usual_size = threading.stack_size(stack_size)
        try:
            thread.start()
        except RuntimeError:
            raise ModelError(f"No room for llama.cpp's stack of {stack_size >> 20} MiB. Raise ulimit -v.") from None
        finally:
            threading.stack_size(usual_size)
    thread.join()
    if failures:
        raise failures[0]
    return results[0]


def logged_errors() -> list[str]:
    """The errors that llama.cpp has logged since the last call, if this thread is one of `on_large_stack`."""
    errors: list[str] = getattr(_this_thread, "errors", [])
    _this_thread.errors = []
    return errors


def first_error() -> str:
    first = next(iter(logged_errors()), "no reason given")
    return first.partition("error loading model: ")[2].strip() or first.strip()


def can_offload() -> bool:
    """Whether this build of llama.cpp has a GPU backend, and finds a device for it."""
    on_large_stack(start_backends)
    return bool(on_large_stack(load_library().llama_supports_gpu_offload))


def why_no_gpu() -> str | None:
    """After `can_offload`, what CUDA or the system's loader says. None for a build without CUDA."""
    if _backend_errors:
        return _backend_errors[0].strip()
    backend = library_path().with_name("libggml-cuda.so")
    try:
        # llama.cpp silently passes over a backend that does not load.
        if backend.exists():
            ctypes.CDLL(str(backend))
    except OSError as error:
        return str(error)
    return None


def free_gpu_memory() -> int | None:
    """Inside `on_large_stack`, the bytes left on the first GPU that has memory of its own, if there is one."""
    library, free = load_library(), c_size_t()
    if not (device := library.ggml_backend_dev_by_type(_DEVICE_TYPE_GPU)):
        return None
    library.ggml_backend_dev_memory(device, byref(free), byref(c_size_t()))
    return free.value


def start_backends() -> None:
    """A build may keep its code for each processor and GPU in libraries of their own."""
    library = load_library()
    # Left to itself, llama.cpp would look for them in the current folder.
    # llama.cpp's own installer puts them beside its programs.
    for folder in (library_path().parent, library_path().parent.with_name("bin")):
        if not library.ggml_backend_reg_count():
            library.ggml_backend_load_all_from_path(os.fsencode(folder))
    if not library.ggml_backend_reg_count():
        raise ModelError(f"llama.cpp has no backend for this processor in {library_path().parent}. Install it again.")
    library.llama_backend_init()
    _backend_errors.extend(logged_errors())


@_LogCallback  # type: ignore[untyped-decorator]
def _log(level: int, line: bytes, _: None) -> None:
    if threading.current_thread() not in _running:
        _LogCallback(_their_callback.value or 0)(level, line, _their_data)
    elif level == _LOG_LEVEL_ERROR:
        _this_thread.errors.append(line.decode(errors="replace"))


@contextmanager
def _our_log() -> Iterator[None]:
    """Take the log while any of our threads runs, and then give it back, as the program may use llama.cpp too."""
    library, ours = load_library(), ctypes.cast(_log, c_void_p)

    def is_ours() -> bool:
        callback = c_void_p()
        library.llama_log_get(byref(callback), byref(c_void_p()))
        return callback.value == ours.value

    with _settings:
        _running.add(threading.current_thread())
        if not is_ours():
            library.llama_log_get(byref(_their_callback), byref(_their_data))
            library.llama_log_set(ours, None)
    try:
        yield
    finally:
        with _settings:
            _running.remove(threading.current_thread())
            if not _running and is_ours():
                library.llama_log_set(_their_callback, _their_data)
