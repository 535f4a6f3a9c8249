"""GGUF's value types, and their names: `uint32`, `array[string]`, `array[array[float32]]`."""

from collections.abc import Sequence
from typing import Literal

ByteOrder = Literal["little", "big"]
STRUCT_PREFIX = {"little": "<", "big": ">"}

# A type's code in the file is its place here.
VALUE_TYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "bool"),
    *("string", "array", "uint64", "int64", "float64"),
)
STRUCT_LETTER = {
    "uint8": "B",
    "int8": "b",
    "uint16": "H",
    "int16": "h",
    "uint32": "I",
    "int32": "i",
    "uint64": "Q",
    "int64": "q",
    "float32": "f",
    "float64": "d",
    "bool": "?",
}


def base_type(name: str) -> str:
    """`array` for any array's name, else the name itself."""
    return name.partition("[")[0]


def nested_type(inner: Sequence[str]) -> str:
    """The name of an array of arrays. Each inner array has a type of its own, so all are listed if they differ."""
    listed = inner if len(set(inner)) > 1 else inner[:1] or ["array"]
    return f"array[{','.join(listed)}]"


def element_types(name: str) -> list[str]:
    """The one type that an array's elements share, or else the type of each."""
    found, depth, start = [], 0, len("array[")
    for place, letter in enumerate(name):
        depth += (letter == "[") - (letter == "]")
        if (letter, depth) in ((",", 1), ("]", 0)):
            found.append(name[start:place])
            start = place + 1
    return found
