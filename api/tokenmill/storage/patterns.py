"""Shell patterns over locations: `*`, `?`, `[a-z]` and `**`."""

import re
from fnmatch import fnmatchcase

from tokenmill.storage.locations import is_web

_WILDCARD = re.compile(r"[*?\[]")


def is_pattern(location: str) -> bool:
    return not is_web(location) and _WILDCARD.search(location) is not None


class Pattern:
    """A pattern, split into the folder to list and the parts to match below it."""

    def __init__(self, pattern: str) -> None:
        parts = pattern.split("/")
        plain = next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
        self.folder = "/".join(parts[:plain]) or "/"
        self._plain = plain
        self._parts = parts[plain:]

    def admits(self, location: str, is_folder: bool) -> bool:
        """Whether it matches, lies in a folder that matches, or is a folder that may hold a match."""
        # Each state is a count of the pattern's parts that the names so far can use up.
        states = self._widen({0})
        for name in location.split("/")[self._plain :]:
            if len(self._parts) in states:
                return True
            states = self._widen(
                {at if self._parts[at] == "**" else at + 1 for at in states if _matches(name, self._parts[at])}
            )
        return bool(states) if is_folder else len(self._parts) in states

    def _widen(self, states: set[int]) -> set[int]:
        """`**` may also stand for no folder at all."""
        for at, part in enumerate(self._parts):
            if part == "**" and at in states:
                states.add(at + 1)
        return states


def _matches(name: str, part: str) -> bool:
    # A folder may really be called "[2024]". As in a shell, a wildcard does not match a leading dot.
    return name == part or (fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")))
