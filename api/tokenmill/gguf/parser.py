"""Parse a GGUF header. No count or length is trusted until it has been held against the file's size."""

import re
import struct
from collections.abc import Callable
from functools import cache
from mmap import mmap
from typing import Any, NamedTuple

from tokenmill.errors import GGUFError
from tokenmill.gguf.arrays import StoredArray, decode_string
from tokenmill.gguf.metadata import Metadata
from tokenmill.gguf.tensors import Tensor, tensor_type_name
from tokenmill.gguf.types import STRUCT_LETTER, STRUCT_PREFIX, VALUE_TYPES, ByteOrder, nested_type

MAX_HEADER_SIZE = 256 * 2**20
MAX_ARRAY_LENGTH = 2**24
MAX_ENTRIES = 250_000  # keys, tensors and inner arrays together
MAX_NAME_SIZE = 65_535
MAX_NESTING = 16
MAX_DIMENSIONS = 16

_SMALLEST_SIZE = {name: struct.calcsize(letter) for name, letter in STRUCT_LETTER.items()} | {"string": 8, "array": 12}
_SMALLEST_KEY, _SMALLEST_TENSOR = 13, 24
_RUN = 64  # strings that one match of `_short_strings` steps over
_FETCH_AGAIN = "Download or convert the model again."

# What people have in place of a GGUF, by how it starts.
_LOOKALIKES = {
    rb"\Z": f"the file is empty. {_FETCH_AGAIN}",
    rb"version https://git-lfs": "this is a Git LFS pointer. Run `git lfs pull` to get the model.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "this is an HTML or XML page, such as an error or a "
    "sign-in page. Use the file's direct download link.",
    rb"lmgg|fmgg|tjgg|algg": "this is the old GGML format. Convert it with llama.cpp's convert_llama_ggml_to_gguf.py.",
    rb'(?s).{4}\0{4}\{"': "this is a safetensors file. Convert the model with llama.cpp's convert_hf_to_gguf.py.",
}


class _FlatArray(NamedTuple):
    element_type: str
    length: int
    place: slice


def parse(data: bytes | mmap, name: str) -> Metadata:
    """The header at the start of `data`. The result keeps no reference to `data`."""
    return Parser(name, len(data), lambda _: data).header()


class Parser:
    """`load(n)` gives the start of the file: at least `n` bytes, where `n` is never more than `size`."""

    def __init__(self, name: str, size: int, load: Callable[[int], bytes | mmap]) -> None:
        self._name = name
        self._size = size
        self._load = load
        self._data = load(min(size, 64))
        self._position = 0
        self._byte_order: ByteOrder = "little"
        self._entries = 0
        self._within = "the header"

    def header(self) -> Metadata:
        version = self._version()
        tensor_count = self._entry_count("tensors", _SMALLEST_TENSOR)
        key_count = self._entry_count("keys", _SMALLEST_KEY)
        values: dict[str, Any] = {}
        types: dict[str, str] = {}
        for _ in range(key_count):
            key = self._new_name("key", values)
            values[key], types[key] = self._value(self._type())
        tensors: dict[str, Tensor] = {}
        for _ in range(tensor_count):
            name = self._new_name("tensor", tensors)
            tensors[name] = self._tensor(name)
        return Metadata(
            {key: self._copy(value) for key, value in values.items()},
            types=types,
            tensors=list(tensors.values()),
            version=version,
            byte_order=self._byte_order,
            header_size=self._position,
        )

    def _version(self) -> int:
        start = self._data[:64]
        if not start or not b"GGUF".startswith(start[:4]):
            causes = (cause for pattern, cause in _LOOKALIKES.items() if re.match(pattern, start))
            cause = next(causes, f"it starts with {start[:4]!r}. Give the path of a .gguf model.")
            raise GGUFError(f"{self._name}, offset 0: not a GGUF file: {cause}")
        self._skip(4)
        # No flag gives the byte order, but a version is small, so its zero bytes do.
        if start[4:6] == b"\0\0":
            self._byte_order = "big"
        version: int = self._number("uint32")
        if version not in (2, 3):
            raise self._error(4, f"GGUF version {version} is not supported, only 2 and 3")
        return version

    def _new_name(self, kind: str, seen: dict[str, Any]) -> str:
        self._within = f"the name of {kind} {len(seen) + 1}"
        start = self._position
        name: str | bytes = self._copy(self._skip(self._count("bytes", 1, MAX_NAME_SIZE)))
        if not name or isinstance(name, bytes):
            raise self._error(start, f"{self._within} is {'not UTF-8' if name else 'empty'}")
        self._within = f"{kind} {name[:100]!r}"
        if name in seen:
            raise self._error(start, f"duplicate {self._within}")
        return name

    def _type(self) -> str:
        code: int = self._number("uint32")
        if code >= len(VALUE_TYPES):
            raise self._error(self._position - 4, f"{self._within} has the unknown value type {code}")
        return VALUE_TYPES[code]

    def _value(self, type_name: str) -> tuple[Any, str]:
        if type_name == "array":
            return self._array(depth=1)
        if type_name == "string":
            return self._skip(self._count("bytes", 1)), type_name
        return self._number(type_name), type_name

    def _array(self, depth: int) -> tuple[_FlatArray | list[Any], str]:
        if depth > MAX_NESTING:
            raise self._error(self._position, f"{self._within} nests arrays past the limit of {MAX_NESTING} levels")
        element_type = self._type()
        element_size = _SMALLEST_SIZE[element_type]
        if element_type == "array":
            inner = [self._array(depth + 1) for _ in range(self._entry_count("arrays", element_size))]
            return [value for value, _ in inner], nested_type([name for _, name in inner])

        length = self._count("elements", element_size, MAX_ARRAY_LENGTH)
        start = self._position
        if element_type == "string":
            self._skip_strings(length)
        else:
            self._skip(length * element_size)
        return _FlatArray(element_type, length, slice(start, self._position)), f"array[{element_type}]"

    def _copy(self, value: Any) -> Any:
        """Strings and arrays stay in place until the header has proved sound, so a wrong length costs no memory."""
        if isinstance(value, slice):
            return decode_string(self._data[value])
        if isinstance(value, _FlatArray):
            return StoredArray(value.element_type, value.length, self._data[value.place], self._byte_order)
        if isinstance(value, list):
            return [inner.decode() if isinstance(inner, StoredArray) else inner for inner in map(self._copy, value)]
        return value

    def _skip_strings(self, length: int) -> None:
        for left in range(length, 0, -_RUN):
            run = left >= _RUN and _short_strings(self._byte_order).match(self._data, self._position, MAX_HEADER_SIZE)
            if run:
                self._position = run.end()
                continue
            for _ in range(min(left, _RUN)):
                start = self._position + 8
                end = start + int.from_bytes(self._data[self._position : start], self._byte_order)
                if end <= len(self._data) and end <= MAX_HEADER_SIZE:
                    self._position = end
                else:
                    # This loads more, or says what is wrong.
                    self._skip(self._count("bytes", 1))

    def _tensor(self, name: str) -> Tensor:
        start = self._position
        dimensions = self._number("uint32")
        if dimensions > MAX_DIMENSIONS:
            raise self._error(start, f"{self._within} has {dimensions} dimensions, past the limit of {MAX_DIMENSIONS}")
        shape = tuple(self._number("uint64") for _ in range(dimensions))
        tensor = Tensor(name, shape, tensor_type_name(self._number("uint32")), self._number("uint64"))
        if tensor.parameters >= 2**63:
            raise self._error(start, f"{self._within} has an impossible shape")
        return tensor

    def _entry_count(self, unit: str, unit_size: int) -> int:
        count = self._count(unit, unit_size)
        self._entries += count
        if self._entries > MAX_ENTRIES:
            cause = (
                f"{count:,} {unit} in {self._within} pass the limit of {MAX_ENTRIES:,} keys, tensors and inner arrays"
            )
            raise self._error(self._position - 8, cause)
        return count

    def _count(self, unit: str, unit_size: int, limit: int = MAX_HEADER_SIZE) -> int:
        count: int = self._number("uint64")
        if self._position + count * unit_size > self._size:
            problem = f"but the file ends at {self._size:,}, so it is cut short or damaged"
        elif count > limit:
            problem = f"past the limit of {limit:,}"
        else:
            return count
        raise self._error(self._position - 8, f"{self._within} claims {count:,} {unit}, {problem}")

    def _number(self, type_name: str) -> Any:
        start = self._skip(_SMALLEST_SIZE[type_name]).start
        return struct.unpack_from(STRUCT_PREFIX[self._byte_order] + STRUCT_LETTER[type_name], self._data, start)[0]

    def _skip(self, size: int) -> slice:
        end = self._position + size
        if end > self._size:
            raise self._error(self._position, f"the file is cut short in {self._within}, at {self._size:,} bytes")
        if end > MAX_HEADER_SIZE:
            raise self._error(self._position, f"{self._within} takes the header past the limit of 256 MiB")
        if end > len(self._data):
            self._data = self._load(end)
        self._position = end
        return slice(end - size, end)

    def _error(self, offset: int, cause: str) -> GGUFError:
        return GGUFError(f"{self._name}, offset {offset}: {cause}. {_FETCH_AGAIN}")


@cache
def _short_strings(byte_order: ByteOrder) -> re.Pattern[bytes]:
    """Matches `_RUN` stored strings of under 128 bytes each, twice as fast as the tightest Python loop."""
    strings = b"|".join(re.escape(size.to_bytes(8, byte_order)) + b".{%d}+" % size for size in range(128))
    return re.compile(b"(?:%s){%d}+" % (strings, _RUN), re.DOTALL)
