"""Find the models that an argument stands for."""

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from tokenmill import storage
from tokenmill.errors import ModelError
from tokenmill.gguf import ollama
from tokenmill.gguf.sources import part_location, part_number
from tokenmill.storage.patterns import Pattern


class Found(NamedTuple):
    location: str
    name: str  # its path below the folder that was searched
    listed: bool = False  # found in a folder or by a pattern, not named

    @property
    def label(self) -> str:
        return printable(storage.redact(self.location))


def find_models(source: str) -> list[Found]:
    """The model that `source` names, or the .gguf files in that folder or pattern. A split model counts once."""
    location = storage.absolute(source)
    if location.startswith(ollama.PREFIX):
        return [Found(location, location.removeprefix(ollama.PREFIX).replace("/", "_").replace(":", "_"))]
    itself = [Found(location, storage.name(location))]
    pattern = storage.is_pattern(location)
    # A URL that looks like one file is not asked for: with --redis, only the workers may be able to reach it.
    if storage.is_remote(location) and (location.startswith("http") or (_is_model(location) and not pattern)):
        return itself
    if storage.exists(location):
        return itself

    folder, files = location, _list(location, pattern=False)
    if not files and pattern:
        folder, files = Pattern(location).folder, _list(location, pattern=True)
    models = {file for file in files if _is_model(file)}
    if not models and (files or "*" in location or os.path.isdir(location)):
        raise ModelError(f"{storage.redact(location)} has no .gguf file. Give a model, or a folder of models.")
    later_parts = {file for file in models if part_number(file) > 1 and part_location(file, 1) in models}
    found = [Found(file, file.removeprefix(folder).lstrip("/"), listed=True) for file in sorted(models - later_parts)]
    return found or itself


def is_served_name(model: str, served: Collection[str]) -> bool:
    """A bare word that is no file counts as a name too, so that a typo is answered with the known names."""
    return model in served or not (re.search(r"[/*?]|\.gguf$", model, re.IGNORECASE) or os.path.lexists(model))


def printable(text: str) -> str:
    """A file's name need not be UTF-8, but JSON must be."""
    return text.encode(errors="backslashreplace").decode()


def _is_model(location: str) -> bool:
    return location.lower().endswith(".gguf")


def _list(location: str, *, pattern: bool) -> list[str]:
    files = []

    # Names are noted and then skipped, so that one broken link does not end the listing.
    def skip(found: str, is_folder: bool) -> bool:
        hidden = storage.name(found).startswith(".")
        if not (hidden or is_folder):
            files.append(found)
        return hidden or not is_folder

    list((storage.glob if pattern else storage.walk)(location, skip=skip))
    return files
