"""What the name of a model means: a GGUF or a Hugging Face tokenizer, and where it lies."""

import os
import re

from tokenmill import storage

_HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/[\w.-]+(@.+)?")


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
