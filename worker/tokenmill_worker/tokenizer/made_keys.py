"""The keys that a GGUF would have, for a model of another kind. The core takes every vocabulary in this form."""

from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

from tokenmill.errors import ModelError
from tokenmill.gguf import Metadata
from tokenmill.gguf.arrays import StoredArray
from tokenmill.gguf.parser import parse
from tokenmill.gguf.writer import encode_header
from tokenmill_worker.tokenizer.engines.native import NativeEngine, UnsupportedError
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

_PREFIX = "tokenizer.ggml."
_ARRAY_TYPES = {"tokens": "string", "merges": "string", "scores": "float32", "precompiled_charsmap": "uint8"}


class MadeKeys(Struct, frozen=True):
    """Plain data, so that it can be cached."""

    scalars: dict[str, str | bool]
    arrays: dict[str, StoredArray]

    @classmethod
    def of(cls, values: Mapping[str, Any], name: str) -> Self:
        """`values` are named without `tokenizer.ggml.`, and `name` is the model's."""
        scalars = {_PREFIX + key: value for key, value in values.items() if key not in _ARRAY_TYPES}
        types = {_PREFIX + key: f"array[{kind}]" for key, kind in _ARRAY_TYPES.items() if key in values}
        header = encode_header({key: values[key.removeprefix(_PREFIX)] for key in types}, types)
        return cls(scalars, parse(header, name).stored)

    def setting(self, key: str) -> str | bool | None:
        return self.scalars.get(_PREFIX + key)

    def for_core(self, name: str) -> TokenizerKeys:
        return TokenizerKeys(self._metadata(self.scalars), name)

    def for_users(self, chat_templates: Mapping[str, str]) -> Metadata:
        """Without the settings that only the core knows."""
        shown = {key: value for key, value in self.scalars.items() if not key.startswith(f"{_PREFIX}json.")}
        for name, template in chat_templates.items():
            shown[f"tokenizer.chat_template.{name}".removesuffix(".default")] = template
        return self._metadata(shown)

    def try_core(self, name: str, vocabulary: Vocabulary) -> NativeEngine:
        """Raises UnsupportedError if the core refuses these keys."""
        keys = self.for_core(name)
        try:
            keys.check(keys.texts())
            return NativeEngine(keys, vocabulary)
        except (ModelError, UnsupportedError):
            reason = "the core does not take duplicate tokens, very long ones or a damaged normalizer"
            raise UnsupportedError(reason) from None

    def _metadata(self, scalars: dict[str, str | bool]) -> Metadata:
        types = {key: "bool" if isinstance(value, bool) else "string" for key, value in scalars.items()}
        types |= {key: f"array[{array.element_type}]" for key, array in self.arrays.items()}
        return Metadata(scalars | self.arrays, types=types)
