"""Every header that the specification allows is read exactly."""

import json
import math
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.headers import EVERY_TYPE, TENSORS, header
from tokenmill.gguf import Metadata, Tensor, read_metadata
from tokenmill.gguf.parser import parse
from tokenmill.gguf.summary import FILE_TYPES, summarize
from tokenmill.gguf.tensors import TENSOR_TYPES
from tokenmill.gguf.types import nested_type

SCALARS = {
    **{f"uint{bits}": st.integers(0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{f"int{bits}": st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    "float32": st.floats(width=32),
    "float64": st.floats(),
    "bool": st.booleans(),
    "string": st.text() | st.binary().map(b"\xff".__add__),
}
NAMES = st.sampled_from(sorted(SCALARS))
ARRAYS = st.recursive(
    NAMES.flatmap(lambda name: st.tuples(st.just(f"array[{name}]"), st.lists(SCALARS[name], max_size=5))),
    lambda inner: st.lists(inner, max_size=3).map(
        lambda pairs: (nested_type([name for name, _ in pairs]), [value for _, value in pairs])
    ),
    max_leaves=6,
)
KEYS = st.dictionaries(
    st.text(min_size=1), NAMES.flatmap(lambda name: st.tuples(st.just(name), SCALARS[name])) | ARRAYS, max_size=6
)
ORDERS = st.sampled_from(["little", "big"])


def typed(metadata):
    """As text, so that NaN equals NaN, and 0.0 differs from -0.0, 0 and False."""
    return repr({key: (metadata.types[key], metadata[key]) for key in metadata})


@pytest.mark.slow
@settings(max_examples=150)
@given(KEYS, ORDERS, st.sampled_from([2, 3]))
def test_values_survive_a_file_and_json(keys, byte_order, version):
    data = header(keys, tensors=TENSORS, byte_order=byte_order, version=version)
    read = parse(data + b"tensor data", "test")
    assert read.header_size == len(data)
    for metadata in (read, Metadata.from_json(read.to_json())):
        assert typed(metadata) == repr(keys)
        assert (metadata.version, metadata.byte_order, metadata.tensors) == (version, byte_order, TENSORS)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 260), st.sampled_from("a\0\1\n"), st.integers(1, 80)), max_size=8), ORDERS)
def test_long_string_arrays_end_in_the_right_place(runs, byte_order):
    strings = [letter * size for size, letter, repeats in runs for _ in range(repeats)]
    data = header({"strings": ("array[string]", strings), "after": ("uint8", 7)}, byte_order=byte_order)
    assert dict(parse(data, "test")) == {"strings": strings, "after": 7}


@pytest.mark.parametrize("endianness", list(gguf.GGUFEndian))
def test_a_file_from_the_gguf_packages_writer(tmp_path, endianness):
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "clip", endianess=endianness)
    writer.add_custom_alignment(64)
    scalars = {key: pair for key, pair in EVERY_TYPE.items() if "array" not in pair[0] and "." not in key}
    for key, (name, value) in scalars.items():
        writer.add_key_value(key, value, gguf.GGUFValueType[name.upper()])
    writer.add_array("nested", [[1, 2], ["a"], [[0.5]]])
    writer.add_tensor("a.lora_a", np.zeros((3, 5), np.float16))
    writer.add_tensor("a.lora_b", np.zeros(7, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    metadata = read_metadata(tmp_path / "lora.gguf")
    assert metadata.byte_order == endianness.name.lower()
    assert {key: (metadata.types[key], metadata[key]) for key in scalars} == scalars
    assert metadata["nested"] == [[1, 2], ["a"], [[0.5]]]
    assert metadata.types["nested"] == "array[array[int32],array[string],array[array[float32]]]"
    assert metadata.tensors == (Tensor("a.lora_a", (5, 3), "F16", 0), Tensor("a.lora_b", (7,), "F32", 64))


def test_the_json_form():
    keys = {
        "odd": ("array[float32]", [math.nan, math.inf, -math.inf]),
        "bytes": ("array[string]", ["a", b"\xff"]),
        "large": ("uint64", 2**64 - 1),
    }
    assert json.loads(parse(header(keys, tensors=TENSORS[:1]), "test").to_json()) == {
        "version": 3,
        "byte_order": "little",
        "metadata": {"odd": ["NaN", "Infinity", "-Infinity"], "bytes": ["a", {"base64": "/w=="}], "large": 2**64 - 1},
        "types": {"odd": "array[float32]", "bytes": "array[string]", "large": "uint64"},
        "tensors": [{"name": "token_embd.weight", "shape": [256, 10], "type": "Q4_K", "offset": 0}],
    }


def test_arrays_can_be_looked_at_without_decoding():
    metadata = parse(header({"ids": ("array[int32]", [1, -2, 3])}), "test")
    assert metadata.raw("ids") == struct.pack("<3i", 1, -2, 3)
    assert (metadata.length("ids"), metadata.head("ids", 2)) == (3, [1, -2])


def test_type_tables_agree_with_llama_cpp():
    from llama_cpp import llama_cpp

    ggml = llama_cpp._lib
    ggml.ggml_type_name.restype = llama_cpp.ctypes.c_char_p
    stored = [code for code in range(max(TENSOR_TYPES) + 1) if ggml.ggml_blck_size(code)]
    assert {
        code: (ggml.ggml_type_name(code).decode().upper(), ggml.ggml_blck_size(code), ggml.ggml_type_size(code))
        for code in stored
    } == TENSOR_TYPES
    named = {kind.value: kind.name.split("_", 1)[1] for kind in gguf.LlamaFileType if kind.name != "GUESSED"}
    assert named.items() <= FILE_TYPES.items()


def test_totals_by_tensor_type():
    summary = summarize(parse(header(EVERY_TYPE, tensors=TENSORS), "test"))
    assert summary["tensor_types"] == {
        "Q4_K": {"tensors": 1, "parameters": 2560, "size": 1440},
        "TYPE_999": {"tensors": 1, "parameters": 720, "size": None},
        "F32": {"tensors": 1, "parameters": 256, "size": 1024},
    }
    assert (summary["parameters"], summary["quantization"], summary["size"]) == (3536, "Q4_K", None)


def test_a_summary_passes_over_keys_of_the_wrong_type():
    keys = dict.fromkeys(
        ["general.architecture", "general.file_type", "tokenizer.ggml.tokens"], ("array[bool]", [True])
    )
    summary = summarize(parse(header(keys), "test"))
    assert (summary["architecture"], summary["quantization"], summary["vocabulary"]) == (None, None, None)
