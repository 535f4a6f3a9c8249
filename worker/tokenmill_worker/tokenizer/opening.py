"""From what a user named to the kind of model that it is."""

import os
from typing import Any

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.gguf.overrides import TYPES, Overrides, check_overrides
from tokenmill.models import TIKTOKEN, is_hugging_face, library_of, model_location, named_encoding
from tokenmill_worker.tokenizer.gguf.model import GGUFModel
from tokenmill_worker.tokenizer.model import Model, Source


def open_model(source: str | Source, *, overrides: Overrides | None = None) -> Model:
    model: Model
    with storage.unconfined():
        if isinstance(source, Source):
            model = source.open()
        elif (absolute := model_location(source)).startswith(TIKTOKEN):
            from tokenmill_worker.tokenizer.tiktoken.loading import open_by_name

            model = open_by_name(absolute)
        elif is_hugging_face(absolute):
            from tokenmill_worker.tokenizer.huggingface.files import read_files
            from tokenmill_worker.tokenizer.huggingface.model import HuggingFaceModel

            model = HuggingFaceModel(read_files(absolute))
        else:
            model = GGUFModel.open(source)
    return model.overridden(overrides) if overrides else model


def source_and_overrides(model: Any, overrides: Overrides | None) -> tuple[str | Source, Overrides]:
    """What a user named, in a form that pickles and that later changes do not reach, and the keys to change."""
    overrides = check_overrides({} if overrides is None else overrides)
    if isinstance(model, Source):
        return model, overrides
    library = library_of(model)
    if library == "transformers":
        from tokenmill_worker.tokenizer.huggingface.snapshot import Snapshot

        return Snapshot.of(model), overrides
    if library == "tiktoken":
        from tokenmill_worker.tokenizer.tiktoken.loading import OwnEncoding

        return named_encoding(model) or OwnEncoding(model), overrides
    if library == "llama_cpp":
        changed = {key: value for key, value in (model.kv_overrides or {}).items() if key in TYPES}
        return os.fsdecode(model.model_path), changed | overrides
    if not isinstance(model, str | os.PathLike) or model == "":
        raise UsageError(
            "model must be a path, a URL, a transformers tokenizer, a tiktoken.Encoding or a llama_cpp.Llama, "
            f"not {model!r}."
        )
    return os.fsdecode(model), overrides
