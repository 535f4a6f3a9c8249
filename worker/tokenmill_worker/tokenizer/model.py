"""The model that a worker holds: its metadata, vocabulary, fingerprint and engines."""

import hashlib
from functools import cached_property

from msgspec import Struct, msgpack
from xxhash import xxh3_128_hexdigest

from tokenmill import gguf, storage
from tokenmill.errors import ModelError, UsageError
from tokenmill_worker.llama import Llama, LoadError
from tokenmill_worker.tokenizer.engines import Engine
from tokenmill_worker.tokenizer.engines.certify import certify
from tokenmill_worker.tokenizer.engines.llama_cpp import LlamaEngine
from tokenmill_worker.tokenizer.engines.native import NativeEngine, UnsupportedError
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.vocabulary import Vocabulary, resolve

__all__ = ["Model", "Vocabulary"]

_TEMPLATE = "tokenizer.chat_template"


class _Resolved(Struct, frozen=True):
    vocabulary: Vocabulary
    fingerprint: str


class _Verdict(Struct, frozen=True):
    difference: str | None


class Model:
    """Everything comes from one reading of the header, so what happens to the file afterwards changes no id."""

    def __init__(self, location: str, metadata: gguf.Metadata) -> None:
        self.location = location
        self.metadata = metadata
        self.keys = TokenizerKeys(metadata, storage.redact(location))
        resolved = cached(f"{xxh3_128_hexdigest(self.keys.header())}.vocabulary", _Resolved, self._resolve)
        self.vocabulary, self.fingerprint = resolved.vocabulary, resolved.fingerprint
        self.reference = LlamaEngine(self.keys, self.vocabulary, lambda: self._llama)
        metadata.tokenizer = {
            "bos_token_id": self.vocabulary.bos,
            "eos_token_id": self.vocabulary.eos,
            "add_bos_token": bool(self.vocabulary.prefix),
            "add_eos_token": self.vocabulary.suffix == [self.vocabulary.eos],
            "prefix": self.vocabulary.prefix,
            "suffix": self.vocabulary.suffix,
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def open(cls, location: str, *, gpu_layers: int = 0) -> "Model":
        """Open a path, a URL or an `ollama://` name. With `gpu_layers`, llama.cpp maps the weights too."""
        with storage.unconfined():
            path = gguf.locate(str(location))
            model = cls(str(location), gguf.read_metadata(path))
            if gpu_layers:
                model._map_weights(path, gpu_layers)
        return model

    @property
    def chat_template(self) -> str | None:
        return self.chat_templates.get("default")

    @cached_property
    def chat_templates(self) -> dict[str, str]:
        """By name, such as "default" and "tool_use"."""
        return {
            key.removeprefix(_TEMPLATE).removeprefix(".") or "default": text
            for key in self.metadata
            if (key == _TEMPLATE or key.startswith(f"{_TEMPLATE}.")) and isinstance(text := self.metadata[key], str)
        }

    def engine(self, choice: str = "auto") -> Engine:
        if choice not in ("auto", "native", "llama.cpp"):
            raise UsageError(f"There is no engine {choice!r}. Choose auto, native or llama.cpp.")
        if choice == "llama.cpp":
            return self.reference
        if not isinstance(self._native, str):
            return self._native
        if choice == "native":
            name = storage.redact(self.location)
            raise ModelError(f"{name} cannot use the native engine: {self._native}. Use --engine llama.cpp.")
        return self.reference

    @property
    def fallback_reason(self) -> str | None:
        """Why `auto` is llama.cpp for this model, or None if it is the native engine."""
        return self._native if isinstance(self._native, str) else None

    @cached_property
    def _native(self) -> NativeEngine | str:
        try:
            engine = NativeEngine(self.keys, self.vocabulary)
        except UnsupportedError as error:
            return str(error)
        # Another processor that shares the cache runs other code, so it reaches its own verdict.
        name = f"{self.fingerprint}.{engine.instructions}.verdict"
        verdict = cached(name, _Verdict, lambda: _Verdict(certify(engine, self.reference, self.vocabulary)))
        return verdict.difference or engine

    @cached_property
    def _llama(self) -> Llama:
        return self.keys.load()

    def _resolve(self) -> _Resolved:
        texts = self.keys.texts()
        self.keys.check(texts)
        vocabulary = resolve(self.keys, texts, self._llama)
        arrays = [self.keys.array(name) for name in ("tokens", "merges", "precompiled_charsmap")]
        facts: list[object] = [vocabulary.bos, vocabulary.eos, vocabulary.eot, vocabulary.prefix, vocabulary.suffix]
        facts += [vocabulary.end_of_generation, vocabulary.attribute_data]
        content = msgpack.encode([self.keys.scalars, arrays, self.keys.scores().tobytes(), facts])
        return _Resolved(vocabulary, hashlib.sha256(content).hexdigest()[:32])

    def _map_weights(self, path: str, gpu_layers: int) -> None:
        name = storage.redact(self.location)
        if storage.is_remote(self.location) and not self.location.startswith("ollama://"):
            raise ModelError(f"{name}: only a URL's header is fetched. For --gpu-layers, download the file first.")
        try:
            llama = Llama.with_weights(path, gpu_layers=gpu_layers)
        except LoadError as error:
            raise ModelError(f"{name}: llama.cpp cannot load the weights ({error}). Leave out --gpu-layers.") from None
        if TokenizerKeys(gguf.read_metadata(path), name).header() != self.keys.header():
            raise ModelError(f"{name} changed while it was loading. Start again.")
        self._llama = llama
