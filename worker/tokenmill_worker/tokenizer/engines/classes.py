"""Asks a model's library what its split patterns take for a letter, a digit or a space, for the core to do the same."""

from collections.abc import Callable

import numpy as np

# As in worker/core/split/classes.h. The patterns treat title case as upper case.
_FLAGS = {
    r"\p{L}": 1,
    r"\p{N}": 2,
    r"\p{M}": 4,
    r"\p{P}": 8,
    r"\p{S}": 16,
    r"\p{Lu}\p{Lt}": 32,
    r"\p{Ll}": 64,
    r"\s": 128,
}


def probe_classes(matches: Callable[[str, str], str]) -> bytes:
    """The flags of each code point. `matches(pattern, text)` joins all that the library's regex finds in the text."""
    points = np.r_[:0xD800, 0xE000:0x110000].astype("<u4")
    # Most code points have no class, and need to be asked about only once.
    known = matches(f"[{''.join(_FLAGS)}]+", points.tobytes().decode("utf-32-le"))
    table = np.zeros(ord(known[-1]) + 1, np.uint8)
    for members, flag in _FLAGS.items():
        table[np.frombuffer(matches(f"[{members}]+", known).encode("utf-32-le"), "<u4")] |= flag
    return table.tobytes()
