"""Small GGUF headers for tests."""

from pathlib import Path
from typing import Any

from tokenmill.gguf import Tensor
from tokenmill.gguf.writer import encode_header

# key: (type, value)
EVERY_TYPE: dict[str, tuple[str, Any]] = {
    "general.architecture": ("string", "unheard-of"),
    "general.alignment": ("uint32", 24),
    "u8": ("uint8", 255),
    "i8": ("int8", -128),
    "u16": ("uint16", 65_535),
    "i16": ("int16", -32_768),
    "i32": ("int32", -(2**31)),
    "u64": ("uint64", 2**64 - 1),
    "i64": ("int64", -(2**63)),
    "f32": ("float32", 9.999999747378752e-06),
    "f64": ("float64", 0.1),
    "flag": ("bool", True),
    "bytes": ("string", b"\xff\xfe"),
    "empty": ("array[int16]", []),
    "words": ("array[string]", [f"word{number}" for number in range(70)] + ["", "\0", b"\xc3", "é" * 200]),
    "nested": ("array[array[int32]]", [[1, 2], [], [3]]),
    "mixed": ("array[array[string],array[array[bool]],array[array]]", [["NaN"], [[True], [False]], []]),
}
TENSORS = (
    Tensor("token_embd.weight", (256, 10), "Q4_K", 0),
    Tensor("norm.weight", (256,), "F32", 1440),
    Tensor("future.weight", (2, 3, 4, 5, 6), "TYPE_999", 2472),
)


def header(keys: dict[str, tuple[str, Any]], **options: Any) -> bytes:
    values = {key: value for key, (_, value) in keys.items()}
    return encode_header(values, {key: name for key, (name, _) in keys.items()}, **options)


def save(path: Path, keys: dict[str, tuple[str, Any]], **options: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header(keys, **options))
    return path


def save_split(folder: Path, keys: dict[str, tuple[str, Any]]) -> list[Path]:
    """Three parts laid out as llama-gguf-split does it: only the first has the model's keys."""
    paths = []
    for index in range(3):
        split = {"split.no": ("uint16", index), "split.count": ("uint16", 3), "split.tensors.count": ("int32", 3)}
        tensors = [Tensor(f"blk.{index}.weight", (32, 10), "Q8_0", 0)]
        path = folder / f"big-{index + 1:05}-of-00003.gguf"
        paths.append(save(path, split if index else keys | split, tensors=tensors))
    return paths
