"""Real files give the values that the gguf package gives."""

import gguf
import pytest

from tests.support.models import smollm2, t5
from tests.support.reference import VOCABULARIES
from tokenmill.gguf import Metadata, read_metadata
from tokenmill.gguf.summary import summarize
from tools.llama_source import vocabulary

# The package needs up to half a minute for a large vocabulary.
QUICK = ("bert-bge", "llama-spm", "deepseek-coder")


def assert_same(path):
    reader, metadata = gguf.GGUFReader(path), read_metadata(path)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    assert list(metadata) == list(fields)
    for key, field in fields.items():
        assert metadata[key] == field.contents(), key
        assert metadata.types[key].rstrip("]").split("[") == [kind.name.lower() for kind in field.types]
    assert metadata.version == reader.fields["GGUF.version"].contents()
    assert [(t.name, t.shape, t.type, t.offset, t.size) for t in metadata.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type.name, t.data_offset - reader.data_offset, t.n_bytes)
        for t in reader.tensors
    ]
    assert Metadata.from_json(metadata.to_json()) == metadata


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.extended) for name in VOCABULARIES]
)
def test_shipped_vocabularies(name):
    assert_same(vocabulary(name))


@pytest.mark.extended
@pytest.mark.parametrize(("model", "parameters"), [(smollm2, 134_515_008), (t5, 60_506_880)])
def test_converted_models(model, parameters):
    assert_same(model())
    assert summarize(read_metadata(model()))["parameters"] == parameters


def test_llama_3_is_whole():
    metadata = read_metadata(vocabulary("llama-bpe"))
    assert (len(metadata["tokenizer.ggml.tokens"]), len(metadata["tokenizer.ggml.merges"])) == (128_256, 280_147)
    assert metadata["tokenizer.ggml.tokens"][9906] == "Hello"
    assert read_metadata(vocabulary("aquila")).version == 2
