"""Writing to a terminal. Text from files, models and Redis goes through `escape`, so that it stays text."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TextIO

from tokenmill import wording
from tokenmill.jobs.flags import as_flag

# C0 and C1 controls, line separators, and the marks that reorder what a reader sees.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}
_ESCAPES_IN_PROSE = {code: escaped for code, escaped in _ESCAPES.items() if chr(code) not in "\n\t"}


def escape(text: str | bytes, *, keep_lines: bool = False) -> str:
    r"""Spell out control characters (`\x1b`, `\n`) and bytes that are not UTF-8. `keep_lines` spares `\n` and `\t`."""
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return data.decode(errors="backslashreplace").translate(_ESCAPES_IN_PROSE if keep_lines else _ESCAPES)


def spell(text: str | bytes, *, keep_lines: bool = False) -> str:
    r"""`escape` for data. It doubles each backslash, so that a text that spells `\n` differs from a line break."""
    doubled = text.replace("\\", "\\\\") if isinstance(text, str) else text.replace(b"\\", b"\\\\")
    return escape(doubled, keep_lines=keep_lines)


def note(message: str) -> None:
    """Tell the user something, on stderr. That nobody listens is no reason to stop a job."""
    with suppress(OSError):
        print(escape(wording.spell(message, as_flag), keep_lines=True), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """One line of JSON on stdout."""
    import msgspec

    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_table(rows: Iterable[Sequence[object]], *, file: TextIO | None = None) -> None:
    """Aligned columns of escaped cells."""
    cells = [[escape(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), file=file)


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def format_size(size: float) -> str:
    """1_234_567 is "1.2 MB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    """0.31 is "0.3 s", and 3725 is "1:02:05"."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
