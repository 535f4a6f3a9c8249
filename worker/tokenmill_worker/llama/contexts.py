"""One of llama.cpp's contexts, and the batches that go through it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import LimitError, ModelError
from tokenmill.wording import option
from tokenmill_worker.llama.calls import first_error, on_large_stack
from tokenmill_worker.llama.weights_file import POOLINGS, WeightsFile

# Parameters times tokens: a call of this size takes one core some ten seconds.
_SLOW_CALL = 10**12


class Shape(NamedTuple):
    cells: int  # the tokens that it remembers
    batch: int  # the tokens of one call
    sequences: int
    outputs: int  # the positions of one call that give logits or are pooled
    pooling: str | None = None


class Batch(NamedTuple):
    """An item for each token."""

    ids: NDArray[np.int32]
    positions: NDArray[np.int32]
    sequences: NDArray[np.int32]
    outputs: NDArray[np.bool_]

    @classmethod
    def of(cls, windows: list[NDArray[Any]], outputs: NDArray[np.bool_] | None = None) -> "Batch":
        lengths = np.array([len(window) for window in windows])
        ids = np.concatenate(windows, dtype=np.int32, casting="unsafe")
        positions = np.arange(len(ids)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        sequences = np.repeat(np.arange(len(windows), dtype=np.int32), lengths)
        return cls(ids, positions.astype(np.int32), sequences, np.ones(len(ids), bool) if outputs is None else outputs)

    def slice(self, start: int, stop: int) -> "Batch":
        return Batch._make(array[start:stop] for array in self)


class LlamaContext:
    """Get one from `Weights.context`, which also frees it."""

    def __init__(
        self, model: llama_cpp.llama_model_p, file: WeightsFile, shape: Shape, progress: Callable[[int], object]
    ) -> None:
        self.shape = shape
        self._name = file.name
        params = llama_cpp.llama_context_default_params()
        params.n_ctx, params.n_batch, params.n_ubatch = shape.cells, shape.batch, shape.batch
        params.n_seq_max, params.n_outputs_max = shape.sequences, shape.outputs
        # Otherwise each sequence would get an equal share of the cells, whatever its length.
        params.kv_unified = True
        params.embeddings, params.pooling_type = bool(shape.pooling), POOLINGS.get(shape.pooling or "", 0)
        if file.parameters * shape.batch > _SLOW_CALL:
            # llama.cpp asks between two operations whether to give up, which shows that it is not stuck.
            def gives_up(_: object) -> bool:
                progress(0)
                return False

            self._callback = params.abort_callback = llama_cpp.ggml_abort_callback(gives_up)
        context, cause = on_large_stack(lambda: (llama_cpp.llama_init_from_model(model, params), first_error()))
        if not context:
            raise self._failure(f"make a context of {shape.cells:,} tokens", cause)
        self._context = context
        self._memory = llama_cpp.llama_get_memory(context)
        self._process = llama_cpp.llama_encode if llama_cpp.llama_model_has_encoder(model) else llama_cpp.llama_decode
        self._sequence_ids = np.arange(shape.sequences, dtype=np.int32)
        self._ones = np.ones(shape.batch, np.int32)

    def use_threads(self, count: int) -> None:
        llama_cpp.llama_set_n_threads(self._context, count, count)

    def is_causal(self) -> bool:
        return bool(self._memory) and llama_cpp.llama_get_causal_attn(self._context)

    def forget(self) -> None:
        if self._memory:
            llama_cpp.llama_memory_clear(self._memory, False)

    def run(self, batch: Batch) -> None:
        """A GPU is still at work when this returns."""
        shape, count = self.shape, len(batch.ids)
        # llama.cpp would abort, and take the worker along.
        assert count <= shape.batch and batch.outputs.sum() <= shape.outputs and batch.sequences[-1] < shape.sequences
        # The newer interface takes three calls for each token, where this one takes arrays.
        pointers = batch.sequences.astype(np.uintp) * 4 + self._sequence_ids.ctypes.data
        arrays = {"token": batch.ids, "pos": batch.positions, "logits": batch.outputs}
        arrays |= {"n_seq_id": self._ones, "seq_id": pointers}
        kinds: dict[str, Any] = dict(llama_cpp.llama_batch._fields_)  # type: ignore[arg-type]
        native = llama_cpp.llama_batch(
            count, **{key: array.ctypes.data_as(kinds[key]) for key, array in arrays.items()}
        )
        status, cause = on_large_stack(lambda: (self._process(self._context, native), first_error()))
        if status:
            raise self._failure(f"run a batch of {count:,} tokens", cause)

    def wait(self) -> None:
        """Until the last call is done. A GPU's faults mostly show here, so llama.cpp's log must be ours."""
        on_large_stack(lambda: llama_cpp.llama_synchronize(self._context))

    def logits(self, rows: int, size: int) -> NDArray[np.float32]:
        """A view of the last call's, which the next call overwrites."""
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), (rows, size))

    def embedding(self, sequence: int, width: int) -> NDArray[np.float32]:
        if not (pointer := llama_cpp.llama_get_embeddings_seq(self._context, sequence)):
            raise ModelError(f"{self._name} gives no embeddings in llama.cpp. Use an embedding model.")
        return np.ctypeslib.as_array(pointer, (width,))

    def free(self) -> None:
        llama_cpp.llama_free(self._context)

    def _failure(self, action: str, cause: str) -> Exception:
        start = f"{self._name}: llama.cpp cannot {action} ({cause})."
        if "alloc" in cause or "memory" in cause:
            return LimitError(
                f"{start} Lower {option('context')} or {option('gpu_layers')}, or give the worker more memory."
            )
        return ModelError(f"{start} Use another model.")
