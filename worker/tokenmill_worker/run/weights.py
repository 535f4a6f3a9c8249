"""Which workers run a model's weights, and a worker's hold on them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tokenmill.errors import ModelError
from tokenmill_worker.llama.weights_file import LOGITS_SIZE, WeightsFile

if TYPE_CHECKING:
    from tokenmill_worker.llama.weights import Weights
    from tokenmill_worker.tokenizer import ModelTokenizer

# A worker's interpreter, vocabulary and results.
_WORKER_SIZE = 300_000_000


def workers_that_fit(file: WeightsFile, wanted: int, memory: int) -> int:
    """Workers on processors share the mapped file, and each has contexts of its own."""
    cells = file.context(None)
    batch = cells if file.number("pooling_type") else min(cells, 512)
    each = _WORKER_SIZE + file.working_memory(cells, batch) + (0 if file.number("pooling_type") else 2 * LOGITS_SIZE)
    left = memory - file.size
    # One worker may do with less than the longest context takes.
    return min(wanted, max(left // each, 1)) if left > _WORKER_SIZE else 0


def map_weights(tokenizer: "ModelTokenizer", gpu_layers: int, progress: Callable[[int], None]) -> "Weights":
    """The weights of the file that the tokenizer came from."""
    from tokenmill_worker.llama.weights import Weights
    from tokenmill_worker.tokenizer.gguf.model import GGUFModel
    from tokenmill_worker.tokenizer.keys import TokenizerKeys

    model = tokenizer.model
    file = WeightsFile(model.location)
    assert isinstance(model, GGUFModel)
    keys = TokenizerKeys(file.metadata, file.name)
    if keys.array("tokens") != model.keys.array("tokens"):
        raise ModelError(f"{file.name} was replaced by a model with another vocabulary. Start the worker again.")
    # llama.cpp loads the file's vocabulary along with the weights, and aborts on some faults in one.
    keys.check(keys.texts())
    return Weights(file, gpu_layers=gpu_layers, progress=progress)
