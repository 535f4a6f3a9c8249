"""What the name of a model means: a GGUF, a Hugging Face tokenizer or a tiktoken encoding, and where it lies."""

import os
import re

from tokenmill import storage

TIKTOKEN = "tiktoken://"

_HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/[\w.-]+(@.+)?")
_TOKENIZER_CLASSES = {("transformers", "PreTrainedTokenizerBase"), ("tiktoken", "Encoding"), ("llama_cpp", "Llama")}
_SETTINGS_ENDINGS = ("tokenizer.json", "config.json", "tokens_map.json", "template.json", ".jinja")


def library_of(model: object) -> str | None:
    """The library whose tokenizer an object is, if any. This imports none of them."""
    names = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(model).__mro__}
    return next((library for library, _ in names & _TOKENIZER_CLASSES), None)


def named_encoding(model: object) -> str | None:
    """The location of a `tiktoken.Encoding` that tiktoken itself made. Only such a one is pickled as its name."""
    name = model.__getstate__() if library_of(model) == "tiktoken" else None
    return TIKTOKEN + name if isinstance(name, str) else None


def model_location(model: str | os.PathLike[str]) -> str:
    """The form in which a model can be given to another process. `owner/name` becomes `hf://owner/name`."""
    found = isinstance(model, str) and not model.lower().endswith((".gguf", ".json")) and _HUB_NAME.fullmatch(model)
    return f"hf://{model}" if found and not os.path.isdir(found["owner"]) else storage.absolute(model)


def is_hugging_face(location: str) -> bool:
    """Whether an absolute location is a tokenizer.json, or a folder or repository that should hold one."""
    name = storage.name(location).lower()
    if name.endswith((".gguf", ".json")):
        return name.endswith(".json")
    if location.startswith(("hf://", "s3://")):
        return not storage.exists(location)
    return os.path.isdir(location)


def model_version(location: str) -> int | None:
    """Changes when a local model's files do. A tokenizer.json has its settings beside it."""
    folder = os.path.dirname(location) if location.lower().endswith(".json") else location
    try:
        beside = sorted(os.listdir(folder)) if os.path.isdir(folder) else ()
        paths = [f"{folder}/{name}" for name in beside if name.endswith(_SETTINGS_ENDINGS)]
        paths += [location] * (not os.path.isdir(location))
        return hash(tuple((file.st_ino, file.st_size, file.st_mtime_ns) for file in map(os.stat, paths)))
    except (OSError, ValueError):
        return None
