"""From a location to the kind of model that lies there."""

import os
from typing import Any

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.gguf.overrides import TYPES, Overrides, check_overrides
from tokenmill.models import is_hugging_face, model_location
from tokenmill_worker.tokenizer.gguf.model import GGUFModel
from tokenmill_worker.tokenizer.model import Model


def open_model(location: str, *, overrides: Overrides | None = None) -> Model:
    model: Model
    with storage.unconfined():
        if is_hugging_face(absolute := model_location(location)):
            from tokenmill_worker.tokenizer.huggingface.model import HuggingFaceModel

            model = HuggingFaceModel(absolute)
        else:
            model = GGUFModel.open(location)
    return model.overridden(overrides) if overrides else model


def model_and_overrides(model: Any, overrides: Overrides | None) -> tuple[str, Overrides]:
    """The location of what a user named, and the keys to change. An open `llama_cpp.Llama` may have changed some."""
    location = getattr(model, "model_path", model)
    if not isinstance(location, str | os.PathLike) or location == "":
        raise UsageError(f"model must be a path, a URL or a llama_cpp.Llama, not {model!r}.")
    changed = {key: value for key, value in (getattr(model, "kv_overrides", None) or {}).items() if key in TYPES}
    return os.fsdecode(location), changed | check_overrides({} if overrides is None else overrides)
