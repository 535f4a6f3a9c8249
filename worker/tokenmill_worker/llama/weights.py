"""A model's weights, mapped by llama.cpp, and the contexts that run them."""

import ctypes
import logging
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import llama_cpp

from tokenmill.errors import LimitError, ModelError, TransientError
from tokenmill.wording import option
from tokenmill_worker.cpus import usable_memory
from tokenmill_worker.llama.aborts import explain_aborts
from tokenmill_worker.llama.calls import (
    can_offload,
    first_error,
    free_gpu_memory,
    on_large_stack,
    start_backends,
    why_no_gpu,
)
from tokenmill_worker.llama.contexts import Batch, LlamaContext, Shape
from tokenmill_worker.llama.gpu_memory import GPUMemory, Need
from tokenmill_worker.llama.weights_file import WeightsFile

_LOAD_MODE_MMAP = 1
# Tokens for each call. On a processor, attention over a larger batch costs more than the batch saves. The figure for
# a GPU is llama.cpp's own default.
_ENCODER_BATCH, _DECODER_BATCH, _GPU_BATCH = 256, 512, 2048
# A recurrent model keeps a whole state for each sequence that a context has room for. 256 is llama.cpp's limit.
_SEQUENCES, _GPU_SEQUENCES, _RECURRENT_SEQUENCES = 64, 256, 8
# Threads meet after each operation, so a small model has no use for many.
_PARAMETERS_FOR_A_THREAD = 10_000_000

# The bindings print every line that llama.cpp logs outside `on_large_stack`, unless their logger has a level.
logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)


class Weights:
    """The file is mapped read-only, so all workers of a machine share one copy. Not for two threads at once."""

    def __init__(
        self, file: WeightsFile, *, gpu_layers: int = 0, progress: Callable[[int], None] = lambda tokens: None
    ) -> None:
        """`progress` hears of the tokens of each call, and of 0 now and then during a slow one and while loading."""
        self.file = file
        self.on_gpu = gpu_layers != 0
        self.threads = 1
        self.progress = progress
        self._idle: list[LlamaContext] = []
        self._busy: list[LlamaContext] = []
        self._check_memory(0, "Use")
        # Reading the file for its hash also brings it into memory, with more signs of progress than mapping gives.
        self.identity = file.identity
        self.model = on_large_stack(lambda: self._load(gpu_layers))
        weakref.finalize(self, _free, self.model, self._idle).atexit = False
        self.check_unchanged()
        # It is asked once, so that a window's shape stays the same.
        self._gpu_memory = _gpu_memory() if self.on_gpu else GPUMemory()
        self.vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))
        self.width = llama_cpp.llama_model_n_embd_out(self.model)
        self.has_encoder = llama_cpp.llama_model_has_encoder(self.model)
        self.predicts = not self.has_encoder and self._is_causal()
        self.batch = _GPU_BATCH if self.on_gpu else _DECODER_BATCH if self.predicts else _ENCODER_BATCH

    def check_predicts(self) -> None:
        if not self.predicts:
            raise ModelError(
                f"{self.file.name} is an encoder, and gives no losses, since it does not predict the next token. "
                "Score with a causal language model, or use `embed`."
            )

    def check_unchanged(self) -> None:
        """A write to the file shows through the mapping, so no result counts until this has passed after it."""
        if self.file.changed():
            raise TransientError(
                f"{self.file.name} changed while its weights were in use. Leave it alone while jobs run."
            )

    def run(self, context: LlamaContext, batch: Batch) -> None:
        # Reading past the end of a file that was cut short would end the process.
        self.check_unchanged()
        context.run(batch)
        self.progress(len(batch.ids))

    def shape(self, length: int, pooling: str | None) -> Shape:
        """The context for a window of this length: for embeddings, or without `pooling` for logits.

        It depends on no other window, since models such as Phi-3 scale their positions by the size of the context.
        """
        cells = max(self.batch, 1 << (length - 1).bit_length())
        recurrent = llama_cpp.llama_model_is_recurrent(self.model) or llama_cpp.llama_model_is_hybrid(self.model)
        most = _RECURRENT_SEQUENCES if recurrent else _GPU_SEQUENCES if self.on_gpu else _SEQUENCES
        sequences = 1 if cells > self.batch else most
        if pooling:
            # Pooling sees only one call's tokens, and a model without a causal mask aborts on a divided window.
            return Shape(cells, batch=cells, sequences=sequences, outputs=cells, pooling=pooling)
        outputs = max(1, min(self.batch, self._gpu_memory.logits_size // (4 * self.vocabulary_size)))
        if self.on_gpu:
            # A power of two divides a full batch evenly, and leaves no small call over.
            outputs = 1 << outputs.bit_length() - 1
        return Shape(cells, batch=self.batch, sequences=min(sequences, outputs), outputs=outputs)

    def contexts_at_once(self, shape: Shape) -> int:
        """Two on a GPU that has room for them."""
        return 2 if self._gpu_memory.has_room([self._need(shape)] * 2) else 1

    @contextmanager
    def context(self, shape: Shape) -> Iterator[LlamaContext]:
        """One that nobody else uses meanwhile, so a small job may cut in on a task between any two calls."""
        found = next((context for context in self._idle if context.shape == shape), None)
        if found:
            self._idle.remove(found)
        else:
            self._make_room(shape)
        context = found or LlamaContext(self.model, self.file, shape, self.progress)
        context.use_threads(min(self.threads, 1 + self.file.parameters // _PARAMETERS_FOR_A_THREAD))
        self._busy.append(context)
        try:
            yield context
        finally:
            self._busy.remove(context)
            self._idle.append(context)

    def _load(self, gpu_layers: int) -> llama_cpp.llama_model_p:
        start_backends()
        explain_aborts()
        if self.on_gpu and not can_offload():
            raise _no_gpu()
        params, no_devices = llama_cpp.llama_model_default_params(), ctypes.c_void_p()
        # Extra buffer types would repack the weights into a private copy.
        params.n_gpu_layers, params.load_mode, params.use_extra_bufts = gpu_layers, _LOAD_MODE_MMAP, False
        if not self.on_gpu:
            params.devices = ctypes.addressof(no_devices)  # or large batches would go to a GPU all the same

        def goes_on(share: float, _: object) -> bool:
            self.progress(0)
            return True

        # Called for each tensor, as it is copied to the card.
        params.progress_callback = llama_cpp.llama_progress_callback(goes_on)
        if not (model := llama_cpp.llama_model_load_from_file(os.fsencode(self.file.paths[0]), params)):
            cause = first_error()
            is_full = self.on_gpu and "alloc" in cause
            advice = f"Lower {option('gpu_layers')}" if is_full else "Check the file, and the memory left"
            raise ModelError(f"{self.file.name}: llama.cpp cannot load the weights ({cause}). {advice}.")
        return llama_cpp.llama_model_p(model)

    def _need(self, shape: Shape) -> Need:
        logits = 0 if shape.pooling else 4 * shape.outputs * self.vocabulary_size
        return Need(self.file.working_memory(shape.cells, shape.batch), logits)

    def _make_room(self, shape: Shape) -> None:
        """A GPU keeps the idle contexts that it has room for, since their logits lie in memory that is slow to pin."""
        while self._idle:
            shapes = [shape, *(context.shape for context in self._idle + self._busy)]
            if self._gpu_memory.has_room(map(self._need, shapes)):
                break
            self._idle.pop(0).free()
        need = self._need(shape)
        self._check_memory(need.working + 2 * need.logits, f"Lower {option('context')}, or use")

    def _is_causal(self) -> bool:
        # Some architectures decide this whatever the header says, and only a context tells.
        with self.context(Shape(256, batch=1, sequences=1, outputs=1)) as context:
            return context.is_causal()

    def _check_memory(self, working: int, advice: str) -> None:
        """The kernel grants more than it has, and kills the process later, so ask before."""
        if not self.on_gpu and (need := self.file.size + working) > (memory := usable_memory()):
            raise LimitError(
                f"{self.file.name} needs about {need / 1e9:.1f} GB of memory, and {memory / 1e9:.1f} GB is left. "
                f"{advice} a smaller model or more memory."
            )


def _no_gpu() -> ModelError:
    otherwise = f"or leave out {option('gpus')} and {option('gpu_layers')}"
    if reason := why_no_gpu():
        return ModelError(f"llama.cpp finds no GPU ({reason}). Check NVIDIA's driver with nvidia-smi, {otherwise}.")
    return ModelError(
        f"llama.cpp finds no GPU, or was built without CUDA. Build it as docs/install.md says, {otherwise}."
    )


def _gpu_memory() -> GPUMemory:
    card, host = on_large_stack(free_gpu_memory), usable_memory()
    return GPUMemory(host if card is None else card, host)


def _free(model: llama_cpp.llama_model_p, contexts: list[LlamaContext]) -> None:
    for context in contexts:
        context.free()
    llama_cpp.llama_model_free(model)
