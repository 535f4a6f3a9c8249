"""An accelerated `tiktoken.Encoding` or `llama_cpp.Llama` gives what the original gives."""

import gc
import pickle
import random

import llama_cpp
import pytest
import tiktoken

from tests.support import tiny_models
from tokenmill import accelerate
from tokenmill.errors import UsageError
from tools.llama_source import vocabulary

PARTS = ("Hello", " wörld", " \n ", "12345", "🦙", "<|", "<|endoftext|>", "<|fim_prefix|>", "</s>", "\ud83e", "\udd99")


def texts(count):
    chance = random.Random(0)
    return ["".join(chance.choices(PARTS, k=chance.randrange(5))) for _ in range(count)]


def outcome(call, *arguments, **options):
    try:
        result = call(*arguments, **options)
    except (TypeError, ValueError) as error:
        return type(error), str(error)
    return (result.dtype, result.tolist()) if hasattr(result, "dtype") else result


@pytest.mark.slow
@pytest.mark.usefixtures("local_tiktoken")
def test_an_encoding_gives_the_same_ids_and_errors():
    original = tiktoken.get_encoding("cl100k_base")
    fast = pickle.loads(pickle.dumps(accelerate(original)))
    assert isinstance(fast, tiktoken.Encoding) and (repr(fast), fast.decode([9906])) == (repr(original), "Hello")
    allowed = [{}, *({"allowed_special": each} for each in ("all", {"<|endoftext|>"}))]
    disallowed = [{}, *({"disallowed_special": each} for each in ((), {"<|fim_prefix|>"}, ["wör"]))]
    sample = texts(150)
    batches = [[], sample, [text for text in sample if "<|" not in text], ["Hello wörld " * 9000] * 4, "ab", [None]]
    calls = {"encode": [*sample, None], "encode_to_numpy": sample, "encode_batch": batches}
    for options in (first | second for first in allowed for second in disallowed):
        for name, inputs in calls.items():
            for given in inputs:
                ours, theirs = (outcome(getattr(each, name), given, **options) for each in (fast, original))
                assert ours == theirs, (name, given, options)
    for batch in batches[:-1]:
        assert outcome(fast.encode_ordinary_batch, batch) == outcome(original.encode_ordinary_batch, batch)


@pytest.mark.slow
@pytest.mark.usefixtures("local_tiktoken")
def test_an_encoding_runs_on_the_core(monkeypatch):
    fast = accelerate(tiktoken.get_encoding("cl100k_base"))
    monkeypatch.setattr(fast, "_core_bpe", None)
    assert fast.encode("Hello<|endoftext|>", allowed_special="all") == [9906, 100257]
    assert fast.encode_batch(["Hello"]) == fast.encode_ordinary_batch(["Hello"]) == [fast.encode("Hello")] == [[9906]]


@pytest.mark.parametrize("name", ["llama-spm", "qwen2"])
def test_a_llama_gives_the_same_ids(name, monkeypatch):
    original = llama_cpp.Llama(str(vocabulary(name)), vocab_only=True, verbose=False)
    fast = accelerate(original)
    sample = [text.encode(errors="surrogatepass") for text in texts(100)]
    for options in ({}, {"add_bos": False, "special": True}):
        assert [fast.tokenize(text, **options) for text in sample] == [
            original.tokenize(text, **options) for text in sample
        ]
    expected = original.tokenize(b"Hello")
    monkeypatch.setattr(original.tokenizer_, "_model", None)
    assert isinstance(fast, llama_cpp.Llama) and fast.tokenize(b"Hello") == expected


@pytest.mark.slow
def test_a_llama_goes_on_working_when_its_other_face_is_gone(tmp_path):
    original = llama_cpp.Llama(str(tiny_models.decoder(tmp_path / "model.gguf")), verbose=False)

    def complete(llama):
        return llama("a mill", max_tokens=3, temperature=0)["choices"]

    expected = complete(accelerate(original))
    gc.collect()
    assert complete(original) == expected
    fast = accelerate(original)
    del original
    gc.collect()
    assert complete(fast) == expected


def test_anything_else_is_refused():
    with pytest.raises(UsageError, match=r"not a str\. For a model's files, use Tokenizer"):
        accelerate("model.gguf")
