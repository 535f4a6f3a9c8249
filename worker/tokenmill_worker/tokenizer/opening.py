"""From a location to the kind of model that lies there."""

from tokenmill import storage
from tokenmill_worker.tokenizer.gguf.model import GGUFModel
from tokenmill_worker.tokenizer.model import Model


def open_model(location: str, *, gpu_layers: int = 0) -> Model:
    with storage.unconfined():
        return GGUFModel.open(location, gpu_layers=gpu_layers)
