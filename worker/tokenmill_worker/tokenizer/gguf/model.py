"""A GGUF's vocabulary, fingerprint and engines."""

from typing import TYPE_CHECKING

from msgspec import Struct, msgpack

from tokenmill import gguf, storage
from tokenmill.errors import UsageError
from tokenmill.gguf.ollama import PREFIX as OLLAMA
from tokenmill.gguf.overrides import TYPES, Overrides, check_overrides
from tokenmill.lazy import lazy
from tokenmill_worker.llama import Llama
from tokenmill_worker.tokenizer.engines.native import NativeEngine
from tokenmill_worker.tokenizer.gguf.engine import LlamaEngine
from tokenmill_worker.tokenizer.gguf.flaws import find_flaw
from tokenmill_worker.tokenizer.gguf.loading import load, resolve
from tokenmill_worker.tokenizer.gguf.ollama import as_served
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.model import Flaw, Model
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer.gguf.trimming import Trimmer


class _Resolved(Struct, frozen=True):
    vocabulary: Vocabulary
    fingerprint: str


class GGUFModel(Model):
    def __init__(self, location: str, metadata: gguf.Metadata) -> None:
        super().__init__(location, metadata)
        self.keys = TokenizerKeys(metadata, storage.redact(location))
        self.drops_spaces = self.keys.kind == "t5" and bool(self.keys.scalars.get("remove_extra_whitespaces"))

    @classmethod
    def open(cls, location: str) -> "GGUFModel":
        """Open a path, a URL or an `ollama://` name."""
        metadata = gguf.read_metadata(gguf.locate(location))
        return cls(location, as_served(metadata) if location.startswith(OLLAMA) else metadata)

    def overridden(self, overrides: Overrides) -> "GGUFModel":
        changes, size = check_overrides(overrides), self.metadata.length("tokenizer.ggml.tokens")
        for key, value in changes.items():
            # llama.cpp would pass over it in silence.
            if TYPES[key] == "uint32" and int(value) >= size:
                raise UsageError(f"{key} cannot be set to {value}: this vocabulary has ids 0 to {size - 1}.")
        return GGUFModel(self.location, self.metadata.changed(changes, {key: TYPES[key] for key in changes}))

    def flaw(self) -> Flaw | None:
        return find_flaw(self.keys, self.vocabulary)

    @property
    def vocabulary(self) -> Vocabulary:
        return self._resolved.vocabulary

    @property
    def fingerprint(self) -> str:
        return self._resolved.fingerprint

    @lazy
    def reference(self) -> LlamaEngine:
        return LlamaEngine(self.keys, self.vocabulary, lambda: self._llama, self._trimmed)

    def native(self) -> NativeEngine:
        return NativeEngine(self.keys, self.vocabulary)

    def _trimmed(self, text: bytes) -> Llama | None:
        return self._trimmer.llama_for(text) if self._trimmer and "_llama" not in vars(self) else None

    @lazy
    def _trimmer(self) -> "Trimmer | None":
        from tokenmill_worker.tokenizer.gguf import trimming

        if self.keys.kind not in trimming.KINDS:
            return None
        outline = cached(f"{self.fingerprint}.outline", trimming.Outline, lambda: trimming.outline_of(self.keys))
        return trimming.Trimmer(self.keys, self.vocabulary, outline)

    @lazy
    def _llama(self) -> Llama:
        return load(self.keys)

    @lazy
    def _resolved(self) -> _Resolved:
        return cached(f"{self.keys.digest()}.vocabulary", _Resolved, self._resolve)

    def _resolve(self) -> _Resolved:
        # Only a first start needs it, and it loads OpenSSL.
        import hashlib

        texts = self.keys.texts()
        self.keys.check(texts)
        vocabulary = resolve(self.keys, texts, self._llama)
        arrays = [self.keys.array(name) for name in ("tokens", "merges", "precompiled_charsmap")]
        facts: list[object] = [vocabulary.bos, vocabulary.eos, vocabulary.eot, vocabulary.prefix, vocabulary.suffix]
        facts += [vocabulary.end_of_generation, vocabulary.attribute_data]
        content = msgpack.encode([self.keys.scalars, arrays, self.keys.scores().tobytes(), facts])
        return _Resolved(vocabulary, hashlib.sha256(content).hexdigest()[:32])
