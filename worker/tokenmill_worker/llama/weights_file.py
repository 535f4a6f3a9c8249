"""A GGUF's weights on disk: what the header says of them, which they are, and whether they have changed since."""

import os
from functools import cached_property
from typing import Any

from xxhash import xxh3_128

from tokenmill import gguf, storage
from tokenmill.errors import ModelError, UsageError
from tokenmill.gguf import ollama, sources
from tokenmill.models import TIKTOKEN, is_hugging_face
from tokenmill.wording import option

# Attention costs more the further it reaches, so a model that was trained on more reads this much unless told to.
DEFAULT_CONTEXT = 8192
# `llama_pooling_type`
POOLINGS = {"mean": 1, "cls": 2, "last": 3}
_RANK = 4
# The most bytes of logits that one call gives on a processor. llama.cpp holds them twice.
LOGITS_SIZE = 2**27
_MAX_LAYERS = 512
WHOLE_MODEL = "Losses and embeddings need a whole GGUF on the worker's disk."


class WeightsFile:
    """One file, or all parts of a split model. Opening it reads only headers, and does not load llama.cpp."""

    def __init__(self, location: str) -> None:
        self.name = storage.redact(location)
        with storage.unconfined():
            if location.startswith(TIKTOKEN) or is_hugging_face(location):
                raise ModelError(
                    f"{self.name} is no GGUF, so llama.cpp cannot run it. {WHOLE_MODEL} "
                    "Make one with llama.cpp's convert_hf_to_gguf.py."
                )
            if storage.is_remote(location) and not location.startswith(ollama.PREFIX):
                raise ModelError(f"{self.name}: only a URL's header is fetched. {WHOLE_MODEL} Download the file first.")
            first = storage.stat(gguf.locate(location))
            parts = sources.find_parts(first) or {1: first}
            self._entries = list(parts.values())
            self.paths = [entry.location for entry in self._entries]
            self._stamps = self._stamp()
            self.metadata = gguf.read_metadata(first.location)
        self.size = sum(tensor.size or 0 for tensor in self.metadata.tensors)
        self.parameters = sum(tensor.parameters for tensor in self.metadata.tensors)
        self._shapes = {tensor.name: tensor.shape for tensor in self.metadata.tensors}
        self._check(parts)

    @cached_property
    def identity(self) -> str:
        """A hash of every byte. Two fine-tunes of one model may differ in nothing but a few tensors."""
        digest, block = xxh3_128(), memoryview(bytearray(2**20))
        with storage.unconfined():
            for entry in self._entries:
                with storage.open_read(entry) as stream:
                    while count := stream.readinto(block):
                        digest.update(block[:count])
        return digest.hexdigest()

    def changed(self) -> bool:
        return self._stamp() != self._stamps

    def context(self, wanted: int | None) -> int:
        """How many tokens the model reads at once."""
        trained = self.number("context_length") or DEFAULT_CONTEXT
        if wanted is not None and wanted > trained:
            raise UsageError(f"{self.name} reads at most {trained:,} tokens at once. Lower {option('context')}.")
        return wanted or min(trained, DEFAULT_CONTEXT)

    def refuse_reranker(self) -> None:
        # A cross-encoder's header often names no pooling, but its classifier shows: a last layer with one output.
        is_classifier = "cls.output.weight" in self._shapes or self._shapes.get("cls.weight", (0, 0))[1:] in ((), (1,))
        if self.number("pooling_type") == _RANK or is_classifier:
            raise ModelError(
                f"{self.name} is a reranker or a classifier. It was trained to judge a text or a pair of texts, and "
                "gives neither embeddings nor losses. Use an embedding model, or a language model."
            )

    def pooling(self, wanted: str | None) -> str:
        """How to make one embedding of the tokens' vectors. It raises if the file cannot give the model's own."""
        architecture = self.metadata.get("general.architecture")
        if architecture == "gemma-embedding" and not {"dense_2.weight", "dense_3.weight"} <= self._shapes.keys():
            raise ModelError(
                f"{self.name} lacks EmbeddingGemma's dense layers, so its vectors would not be that model's. "
                "Convert it again with `convert_hf_to_gguf.py --sentence-transformers-dense-modules`."
            )
        own = next((name for name, code in POOLINGS.items() if code == self.number("pooling_type")), None)
        if (pooling := wanted or own) is None:
            raise ModelError(
                f"{self.name} does not say how its tokens are pooled into an embedding, as embedding models do. "
                f"Choose one with {option('pooling')}: mean, cls or last."
            )
        return pooling

    def working_memory(self, cells: int, batch: int) -> int:
        """About the bytes that a context takes, less its logits: keys and values, activations and the mask."""
        width, heads = self.number("embedding_length"), self.number("attention.head_count") or 1
        key = self.number("attention.key_length") or width // heads
        cache = 4 * self.number("block_count") * key * (self.number("attention.head_count_kv") or heads)
        return cells * cache + 4 * batch * (8 * width + 3 * self.number("feed_forward_length") + 2 * cells)

    def number(self, key: str) -> int:
        """One of the architecture's keys: its largest value if each layer has one, and 0 if it is missing."""
        value: Any = self.metadata.get(f"{self.metadata.get('general.architecture')}.{key}")
        value = max(value, default=0) if isinstance(value, list) else value
        return value if isinstance(value, int) else 0

    def _stamp(self) -> list[tuple[int, int, int]]:
        try:
            # `cp -p` and rsync put back the time of the last write, but nothing puts back ctime.
            return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in map(os.stat, self.paths)]
        except OSError:
            return []

    def _check(self, parts: dict[int, storage.Entry]) -> None:
        if not self.metadata.tensors:
            raise ModelError(f"{self.name} holds a vocabulary and no weights. {WHOLE_MODEL}")
        if missing := sorted(set(range(1, self.metadata.get("split.count", 1) + 1)) - set(parts)):
            raise ModelError(f"Part {missing[0]} of {self.name} is missing. {WHOLE_MODEL} Download every part.")
        for tensor in self.metadata.tensors:
            entry = parts[tensor.part or 1]
            # llama.cpp finds the rest, where a part lacks fewer bytes than its header takes.
            if tensor.offset + (tensor.size or 0) > entry.size:
                raise ModelError(f"{entry.location} is cut short: it ends inside its weights. Download it again.")
        # llama.cpp would abort.
        if not 0 < self.number("block_count") <= _MAX_LAYERS:
            raise ModelError(f"{self.name} does not name a number of layers from 1 to {_MAX_LAYERS}. Convert it again.")
