"""`tokenmill vocab`, checked with llama.cpp's own binding."""

import shutil

import pytest

from tests.support.cli import tokenmill
from tests.support.headers import TENSORS, save
from tests.support.models import smollm2
from tests.support.reference import VOCABULARIES, Reference
from tokenmill.errors import ModelError, UsageError
from tokenmill.gguf import read_metadata
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.vocabulary_writer import write_vocab
from tools.llama_source import vocabulary

TEXT = "Hello <|user|> wörld</s>  12345\n"
SPM = str(vocabulary("llama-spm"))


def assert_same_tokenizer(source, written, *, loadable):
    assert ModelTokenizer(str(written)).fingerprint == ModelTokenizer(str(source)).fingerprint
    expected = Reference(loadable).ids(TEXT, add_special=True, parse_special=True)
    assert Reference(written).ids(TEXT, add_special=True, parse_special=True) == expected


# Phi-3's tokens strip spaces because of the model's name.
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "phi-3" else pytest.mark.extended) for name in VOCABULARIES]
)
def test_a_model_that_llama_cpp_refuses_gives_a_vocabulary_with_its_ids_and_fingerprint(tmp_path, name):
    metadata = read_metadata(vocabulary(name))
    keys = {key: (metadata.types[key], metadata[key]) for key in metadata} | {
        "general.alignment": ("uint32", 24),
        "split.count": ("uint16", 3),
        "nested": ("array[array[bool]]", [[True]]),
    }
    source = save(tmp_path / "header.gguf", keys, tensors=TENSORS, byte_order="big")
    write_vocab(str(source), str(tmp_path / "small.gguf"))
    assert_same_tokenizer(source, tmp_path / "small.gguf", loadable=vocabulary(name))


@pytest.mark.extended
def test_a_model_with_weights(tmp_path):
    tokenmill("vocab", smollm2(), "--out", tmp_path / "small.gguf")
    assert_same_tokenizer(smollm2(), tmp_path / "small.gguf", loadable=smollm2())
    assert read_metadata(tmp_path / "small.gguf") == read_metadata(smollm2())
    assert (tmp_path / "small.gguf").stat().st_size < 2_000_000


def test_added_tokens_are_kept_whole_by_llama_cpp(tmp_path):
    out = tmp_path / "small.gguf"
    flags = ["--add-control-token", "<|turn|>", "--add-token", "<start>", "--add-token", "<end>"]
    printed = tokenmill("vocab", SPM, "--out", out, *flags).stdout
    assert printed.startswith("32000\t<start>\n32001\t<end>\n32002\t<|turn|>\n")
    llama = Reference(out)
    assert llama.ids("<start>Hello<end>", add_special=True) == [1, 32000, 15043, 32001]
    assert llama.ids("<|turn|>", parse_special=True) == [32002]
    assert 32002 not in llama.ids("<|turn|>")
    assert read_metadata(out)["llama.vocab_size"] == 32003


@pytest.mark.parametrize(("count", "size"), [(2, 32064), (60, 32071)])
def test_new_tokens_take_the_place_of_padding(tmp_path, count, size):
    """Phi-3 has 32,011 tokens, which is where transformers goes on, and 32,064 rows of embeddings."""
    tokens = [f"<new{number}>" for number in range(count)]
    written = write_vocab(str(vocabulary("phi-3")), str(tmp_path / "small.gguf"), tokens=tokens)
    assert Reference(tmp_path / "small.gguf").ids("".join(tokens)) == list(range(32011, 32011 + count))
    assert written.vocabulary.size == len(written.metadata["tokenizer.ggml.scores"]) == size


@pytest.mark.parametrize("name", ["gpt-2", "bert-bge"])
def test_a_token_with_spaces_and_accents_is_kept_whole(tmp_path, name):
    written = write_vocab(str(vocabulary(name)), str(tmp_path / "small.gguf"), tokens=["Crème brûlée 🍮"])
    assert written.vocabulary.size - 1 in Reference(tmp_path / "small.gguf").ids("a Crème brûlée 🍮!")


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (["</s>"], "already token 2"),
        ([" the"], "already token 278"),
        (["▁the"], "already token 278"),
        (["<new>", "<new>"], "already token 32000"),
        (["<|im_end|>"], "Add it with --add-control-token"),
        ([""], "cannot be a token"),
        (["\udcff"], "cannot be a token"),
    ],
)
def test_a_refused_token_leaves_no_file(tmp_path, tokens, message):
    with pytest.raises((ModelError, UsageError), match=message):
        write_vocab(SPM, str(tmp_path / "small.gguf"), tokens=tokens)
    assert list(tmp_path.iterdir()) == []


def test_only_an_earlier_vocabulary_is_replaced(tmp_path):
    source = shutil.copy(SPM, tmp_path / "model.gguf")
    (tmp_path / "notes.txt").write_text("mine")
    for kept in (source, save(tmp_path / "weights.gguf", {}, tensors=TENSORS), tmp_path / "notes.txt"):
        before = kept.read_bytes()
        with pytest.raises(UsageError, match="Choose another --out"):
            write_vocab(str(source), str(kept), tokens=["<new>"])
        assert kept.read_bytes() == before
    write_vocab(str(source), str(save(tmp_path / "earlier.gguf", {})))
    assert read_metadata(tmp_path / "earlier.gguf") == read_metadata(source)
