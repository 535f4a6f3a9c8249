"""Passes on why llama.cpp ends the process.

It aborts on any fault of CUDA's. The reason goes only to its log, which `calls` holds back.
"""

import ctypes
import sys
from collections.abc import Callable

from tokenmill_worker.llama.calls import logged_errors
from tokenmill_worker.llama.library import load_library

_MOST_CHARACTERS = 500
_listener: Callable[[str], None] | None = None


def listen(listener: Callable[[str], None] | None) -> None:
    """It is given the reason, on the thread that aborts. Without one, the reason goes to stderr."""
    global _listener
    _listener = listener


def explain_aborts() -> None:
    """From now on, and for the whole process."""
    load_library().ggml_set_abort_callback(_on_abort)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _on_abort(message: bytes) -> None:
    lines = [*logged_errors(), message.decode(errors="replace")]
    reason = "; ".join(" ".join(line.split()) for line in lines)
    if _listener:
        _listener(reason[:_MOST_CHARACTERS])
    else:
        print(f"llama.cpp aborts: {reason}", file=sys.stderr, flush=True)
