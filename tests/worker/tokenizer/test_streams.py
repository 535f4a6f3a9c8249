"""The vocabulary's calls, `skip_special`, and decoding one id at a time."""

import json
import random

import llama_cpp
import numpy as np
import pytest

from tests.support import huggingface
from tests.support.reference import VOCABULARIES, reference
from tokenmill import Tokenizer
from tokenmill.errors import InputError, UsageError
from tools.llama_source import vocabulary

TEXT = "Hello  wörld,\n你好 🦙👩‍👩‍👧 x"
FAMILIES = ("llama-bpe", "llama-spm", "phi-3", "bert-bge", "nomic-bert-moe")
NEWLINES = {"type": "Replace", "pattern": {"String": "e"}, "content": "\n"}
UNESCAPE = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
# With these, the text is not the joined pieces, so the library decodes.
DECODERS = {
    "llama2": [UNESCAPE, {"type": "ByteFallback"}, NEWLINES, {"type": "Fuse"}, STRIP],
    "mistral": [UNESCAPE, {"type": "ByteFallback"}, NEWLINES, {"type": "Fuse"}, STRIP],
    "t5": [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}, NEWLINES],
}


def assert_streams_as_it_decodes(tokenizer: Tokenizer) -> None:
    chance, spelled = random.Random(0), tokenizer.encode(TEXT)
    ends = [token for token in (tokenizer.bos_id, tokenizer.eos_id, *tokenizer.stop_ids) if token is not None]
    kinds = (range(tokenizer.vocab_size), range(300), spelled, ends, tokenizer.encode("  a", add_special=False))
    for skip_special in (False, True):
        stream = tokenizer.stream(skip_special=skip_special)
        for _ in range(300):
            ids = [chance.choice(chance.choice(kinds)) for _ in range(chance.randrange(8))]
            at = chance.randrange(len(ids) + 1)
            ids[at:at] = spelled[chance.randrange(len(spelled)) :][: chance.randrange(9)]
            streamed = "".join(map(stream.push, ids)) + stream.end()
            assert streamed == tokenizer.decode(ids, skip_special=skip_special), ids


@pytest.mark.parametrize("name", FAMILIES)
def test_a_gguf_streams_as_it_decodes(name):
    assert_streams_as_it_decodes(Tokenizer(vocabulary(name)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen", "llama2", "mistral", "gemma", "bert", "t5"])
def test_a_tokenizer_json_streams_as_it_decodes(name, tmp_path):
    assert_streams_as_it_decodes(Tokenizer(huggingface.build(name, tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize("name", DECODERS)
def test_a_librarys_decoder_streams_as_it_decodes(name, tmp_path):
    file = huggingface.build(name, tmp_path) / "tokenizer.json"
    decoder = {"type": "Sequence", "decoders": DECODERS[name]}
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"decoder": decoder}))
    tokenizer = Tokenizer(tmp_path)
    stream = tokenizer.stream()
    assert "".join(map(stream.push, tokenizer.encode("the man", add_special=False))) == "th\n man"
    assert_streams_as_it_decodes(tokenizer)


def test_a_stream_gives_each_character_as_soon_as_it_is_whole():
    tokenizer = Tokenizer(vocabulary("llama-spm"))
    stream, ids = tokenizer.stream(), tokenizer.encode("Hello world 🦙")
    assert [stream.push(token) for token in np.array(ids)] == ["<s>", "Hello", " world", " ", "", "", "", "🦙"]
    assert (stream.push(ids[-4]), stream.end(), stream.end()) == ("", "\ufffd", "")


def test_skip_special_leaves_out_control_tokens_and_keeps_words_apart():
    tokenizer = Tokenizer(vocabulary("llama-spm"))
    ids = tokenizer.encode("Hello</s>world", parse_special=True)
    assert (tokenizer.decode(ids), tokenizer.decode(ids, skip_special=True)) == ("<s>Hello</s>world", "Hello world")
    assert tokenizer.decode_batch(np.array([ids]), skip_special=True) == ["Hello world"]


@pytest.mark.slow
@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_named_ids_are_llama_cpps(name):
    tokenizer, theirs = Tokenizer(vocabulary(name)), reference(name).vocab
    expected = [getattr(llama_cpp, f"llama_vocab_{role}")(theirs) for role in ("bos", "eos", "pad")]
    assert [tokenizer.bos_id, tokenizer.eos_id, tokenizer.pad_id] == [None if it < 0 else it for it in expected]
    assert tokenizer.vocab_size == llama_cpp.llama_vocab_n_tokens(theirs)
    assert all(llama_cpp.llama_vocab_is_eog(theirs, token) for token in tokenizer.stop_ids)


def test_tokens_by_text_and_by_id():
    tokenizer = Tokenizer(vocabulary("llama-bpe"))
    assert [tokenizer.token_id(text) for text in ("<|eot_id|>", " world", "two words", "")] == [
        128009,
        1917,
        None,
        None,
    ]
    assert [tokenizer.piece(token) for token in (128009, np.uint32(1917))] == [b"<|eot_id|>", b" world"]
    assert tokenizer.stop_ids == [128001, 128009] and tokenizer.pad_id is None
    for ask in (tokenizer.piece, tokenizer.stream().push):
        for wrong, error in ((-1, InputError), (128256, InputError), ("a", UsageError), ([1], UsageError)):
            with pytest.raises(error, match="oken id"):
                ask(wrong)


def test_only_the_public_calls_show():
    shown = {name for name in dir(Tokenizer(vocabulary("gpt-2"))) if not name.startswith("_")}
    assert shown == {
        *("encode", "encode_batch", "count", "count_batch", "offsets", "truncate", "chunks", "render"),
        *("decode", "decode_batch", "stream", "piece", "token_id"),
        *("vocab_size", "bos_id", "eos_id", "pad_id", "stop_ids", "metadata", "chat_templates", "location"),
    }
