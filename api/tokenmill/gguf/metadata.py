"""A GGUF header as a mapping, and its JSON form."""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import orjson

from tokenmill.gguf.arrays import StoredArray
from tokenmill.gguf.tensors import Tensor
from tokenmill.gguf.types import ByteOrder, element_types


class Metadata(Mapping[str, Any]):
    """Every key of a GGUF file, in the file's order. An array is a list, and a string that is not UTF-8 is `bytes`.

    >>> read_metadata("llama3.gguf")["tokenizer.ggml.tokens"][9906]
    'Hello'
    """

    def __init__(
        self,
        stored: dict[str, Any],
        *,
        types: dict[str, str],
        tensors: Sequence[Tensor] = (),
        version: int = 3,
        byte_order: ByteOrder = "little",
        header_size: int = 0,
        tokenizer: dict[str, Any] | None = None,
    ) -> None:
        self.stored = stored  # like the mapping itself, but a flat array from a file is still a StoredArray
        self.types = types
        self.tensors = tuple(tensors)
        self.version = version
        self.byte_order = byte_order
        self.header_size = header_size  # 0 if this was not read from a file
        self.tokenizer = tokenizer  # what llama.cpp does with the model, if a worker holds it
        self._decoded: dict[str, list[Any]] = {}

    def __getitem__(self, key: str) -> Any:
        value = self.stored[key]
        if not isinstance(value, StoredArray):
            return value
        if key not in self._decoded:
            self._decoded[key] = value.decode()
        return self._decoded[key]

    def __contains__(self, key: object) -> bool:
        return key in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __repr__(self) -> str:
        return f"<Metadata: GGUF v{self.version}, {len(self)} keys, {len(self.tensors)} tensors>"

    def raw(self, key: str) -> memoryview:
        """The elements of a flat array, exactly as the file has them."""
        return memoryview(self.stored[key].data)

    def length(self, key: str) -> int:
        """An array's length, without decoding it."""
        value = self.stored[key]
        return value.length if isinstance(value, StoredArray) else len(value)

    def head(self, key: str, limit: int) -> list[Any]:
        """An array's first elements, without decoding the rest."""
        value = self.stored[key]
        return value.decode(limit) if isinstance(value, StoredArray) else list(value[:limit])

    def changed(self, changes: Mapping[str, Any], types: Mapping[str, str] | None = None) -> "Metadata":
        """A copy with keys set, or removed by None. A key keeps its type, unless `types` has one for it."""
        stored = {key: value for key, value in {**self.stored, **changes}.items() if value is not None}
        known = {**self.types, **(types or {})}
        return Metadata(
            stored,
            types={key: known.get(key) or _usual_type(value) for key, value in stored.items()},
            tensors=self.tensors,
            version=self.version,
            byte_order=self.byte_order,
            header_size=self.header_size,
        )

    def to_json(self, *, source: Mapping[str, Any] | None = None) -> bytes:
        """One line of JSON. A `source` comes first in it."""
        form = {
            **({"source": source} if source else {}),
            "version": self.version,
            "byte_order": self.byte_order,
            "metadata": {key: self._json_value(key) for key in self},
            "types": self.types,
            "tensors": [{k: v for k, v in tensor._asdict().items() if v is not None} for tensor in self.tensors],
        }
        if self.tokenizer is not None:
            form["tokenizer"] = self.tokenizer
        return dump_json(form)

    @classmethod
    def from_json(cls, data: bytes) -> "Metadata":
        form = orjson.loads(data)
        return cls(
            {key: _revive(value, form["types"][key]) for key, value in form["metadata"].items()},
            types=form["types"],
            tensors=[Tensor(**row | {"shape": tuple(row["shape"])}) for row in form["tensors"]],
            version=form["version"],
            byte_order=form["byte_order"],
            tokenizer=form.get("tokenizer"),
        )

    def value_to_json(self, key: str) -> bytes:
        return dump_json(self._json_value(key))

    def _json_value(self, key: str) -> Any:
        # Not through the mapping, which would keep 400,000 strings alive in a worker.
        value = self.stored[key]
        value = value.decode() if isinstance(value, StoredArray) else value
        return _spell_non_finite(value) if "float" in self.types[key] else value


def dump_json(value: Any) -> bytes:
    return orjson.dumps(value, default=lambda data: {"base64": base64.b64encode(data).decode()})


def _usual_type(value: Any) -> str:
    """The type that llama.cpp's converter gives such a value."""
    if isinstance(value, list):
        element = _usual_type(value[0]) if value else "string"
        return f"array[{'int32' if element == 'uint32' else element}]"
    return {bool: "bool", int: "uint32", float: "float32", str: "string", bytes: "string"}[type(value)]


def _spell_non_finite(value: Any) -> Any:
    if isinstance(value, list):
        return [_spell_non_finite(element) for element in value]
    if not isinstance(value, float) or math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _revive(value: Any, type_name: str) -> Any:
    if isinstance(value, list):
        return list(map(_revive, value, cycle(element_types(type_name))))
    if isinstance(value, dict):
        return base64.b64decode(value["base64"])
    return float(value) if type_name in ("float32", "float64") else value
