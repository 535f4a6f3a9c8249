"""From a location to the kind of model that lies there."""

from tokenmill import storage
from tokenmill.gguf.overrides import Overrides
from tokenmill_worker.tokenizer.gguf.model import GGUFModel
from tokenmill_worker.tokenizer.model import Model


def open_model(location: str, *, overrides: Overrides | None = None, gpu_layers: int = 0) -> Model:
    with storage.unconfined():
        model = GGUFModel.open(location, gpu_layers=gpu_layers)
    return model.overridden(overrides) if overrides else model
