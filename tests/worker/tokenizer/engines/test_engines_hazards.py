"""What crashes or stalls llama.cpp: it gets the right ids, or a reason, and the process lives."""

import pytest

from tests.support.reference import Reference, reference, shipped_model
from tests.support.texts import listed, tiny, variant
from tokenmill.errors import ModelError
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines import pack
from tokenmill_worker.tokenizer.gguf.hazards import MAX_DOCUMENT_SIZE, MAX_SLOW_RUN, MAX_SPECIAL_TOKENS, MAX_UNBROKEN

ENGINES = ("native", "llama.cpp")


def encode(engine, *texts, parse_special=False):
    batch = TextBatch.of([text.encode() for text in texts])
    return engine.encode(batch, add_special=False, parse_special=parse_special)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["deepseek-llm", "deepseek-coder", "falcon", "gpt-neox", "aquila", "tekken", "gpt-4o", "deepseek-v3"]
)
def test_runs_that_overflow_an_ordinary_stack(name, tmp_path):
    if name in ("tekken", "gpt-4o", "deepseek-v3"):
        path = variant("gpt-2", tmp_path, pre=name)
        model, oracle = ModelTokenizer(path), Reference(path)
    else:
        model, oracle = shipped_model(name), reference(name)
    texts = [run * 30_000 for run in "a7- "]
    expected = oracle.many(texts)
    for engine in ENGINES:
        assert listed(encode(model.engine(engine), *texts)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["a" * 2**14, "-" * (MAX_UNBROKEN - 1) + "\n/" * (MAX_UNBROKEN // 2)], ids=["short stack", "long stack"]
)
def test_the_longest_match_that_llama_cpp_is_given_fits_its_stack(tmp_path, text):
    model = ModelTokenizer(variant("gpt-2", tmp_path, pre="tekken"))
    tokens = encode(model.engine("llama.cpp"), text)
    assert not tokens.refused
    assert listed(tokens) == listed(encode(model.engine("native"), text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "parse_special"),
    [
        ("mpt", "if x:\n        y\n" * 5000, False),
        ("gpt-neox", " " * 120_000 + "x", False),
        ("qwen2", "<|im_start|>user\nHi<|im_end|>\n" * 2100, True),
        ("command-r", "🇸🇪🇪🇸🦙\n" * 1100, False),
    ],
    ids=["indented code", "spaces", "a long chat", "emoji"],
)
def test_many_special_tokens(name, text, parse_special):
    expected = [reference(name).ids(text, parse_special=parse_special)]
    for engine in ENGINES:
        assert listed(encode(shipped_model(name).engine(engine), text, parse_special=parse_special)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pre", "unit", "count", "reason"),
    [
        ("gpt-2", " telecommunications", MAX_DOCUMENT_SIZE // 19 + 1, "past the limit of 16 MiB"),
        ("gpt-2", "<|endoftext|>a ", MAX_SPECIAL_TOKENS + 1, "over 100,000 special tokens"),
        ("falcon", "a", MAX_UNBROKEN + 1, "unbroken run of over 400,000"),
        ("tekken", "\n/", MAX_UNBROKEN, "unbroken run"),
        ("exaone-moe", "a ", MAX_UNBROKEN, "unbroken run"),
        ("deepseek-llm", " ", MAX_SLOW_RUN + 1, "runs of spaces"),
        ("deepseek-llm", "\u3000" * 10_000 + "7", 11, "runs of spaces"),
        ("superbpe", "7", MAX_SLOW_RUN + 1, "runs of digits"),
        ("tekken-num3", "½", MAX_SLOW_RUN + 1, "runs of digits"),
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_documents_that_llama_cpp_is_never_given(tmp_path, pre, unit, count, reason):
    model = ModelTokenizer(variant("gpt-2", tmp_path, pre=pre))
    texts = ("Hello", unit * count, "Hello")
    tokens = encode(model.engine("llama.cpp"), *texts, parse_special=True)
    assert listed(tokens) == [[15496], [], [15496]]
    assert list(tokens.refused) == [1] and reason in tokens.refused[1]

    audited = model.audited("native", 1)
    tokens = encode(audited, *texts, parse_special=True)
    assert (audited.checked, audited.skipped, tokens.refused) == (2, 1, {})
    assert b"".join(map(model.vocabulary.piece, tokens.document(1).tolist())) == texts[1].encode()


@pytest.mark.parametrize("engine", ENGINES)
def test_spm_without_byte_tokens(tmp_path, engine):
    tokens = ["<unk>", "<s>", "</s>", "▁", "a", "b", "▁a", "ab", "<0xC3>", "<0xA9>"]
    path = tiny(tmp_path / "spm.gguf", "llama", tokens, token_type=[2, 3, 3, 1, 1, 1, 1, 1, 6, 6])
    result = encode(ModelTokenizer(path).engine(engine), "a b", "a z", "é</s>", "è", parse_special=True)
    assert listed(result) == [[6, 3, 5], [], [3, 8, 9, 2], []]
    assert sorted(result.refused) == [1, 3]


@pytest.mark.parametrize("engine", ENGINES)
def test_rwkv_without_an_unknown_token(tmp_path, engine):
    model = ModelTokenizer(tiny(tmp_path / "rwkv.gguf", "rwkv", ["\\n", "a", "b", "ab"]))
    result = encode(model.engine(engine), "aab\n", "az")
    assert listed(result) == [[1, 3, 0], []] and list(result.refused) == [1]


def test_a_space_that_only_the_first_stretch_gets(tmp_path):
    path = variant("gpt-2", tmp_path, **{"metaspace.prepend_scheme": "first"})
    model = ModelTokenizer(path)
    batch = pack(["a<|endoftext|>b", ["a", 50256], ["a", 50256, "b"]], model.vocabulary)
    tokens = model.engine("llama.cpp").encode(batch, add_special=False, parse_special=True)
    assert listed(tokens) == [*Reference(path).many(["a<|endoftext|>b", "a<|endoftext|>"], parse_special=True), []]
    assert "metaspace" in tokens.refused[2]


def test_the_whitespace_splitter_on_another_kind(tmp_path):
    model = ModelTokenizer(variant("gpt-2", tmp_path, pre="whitespace"))
    tokens = encode(model.engine("llama.cpp"), "Hello", "a  b")
    assert listed(tokens) == [[15496], []] and "spaces in a row" in tokens.refused[1]


# The root of this trie has its children at 1024, past its end.
STRAY_TRIE = [*(1024).to_bytes(4, "little"), *(1024 << 10).to_bytes(4, "little"), *bytes(1021)]


@pytest.mark.parametrize(
    ("kind", "tokens", "keys", "cause"),
    [
        ("llama", ["<unk>", "a", "b", "a"], {}, "tokens 1 and 3 are duplicates, both 'a'"),
        ("llama", ["<unk>", "a", "a\0b"], {}, "tokens 1 and 2 are duplicates"),
        ("llama", ["[EMPTY_1]", "", "a"], {}, "tokens 0 and 1 are duplicates"),
        ("llama", [], {}, "it has no tokens"),
        ("llama", ["a"], {}, "it adds BOS to every text, but names no such token"),
        ("llama", ["a", "b", "c"], {"scores": [0.0]}, "out of array bounds for scores"),
        ("llama", ["a", "b", "c"], {"token_type": [1.0] * 3}, r"token_type is array\[float32\], not array\[int32\]"),
        ("llama", ["a", "b", "c"], {"bos_token_id": "a"}, "bos_token_id has wrong type"),
        ("gpt2", ["a", "語" * 6000], {"merges": []}, "token 1 is past the limit of 16,384 bytes"),
        ("gpt2", ["a"], {"merges": [], "add_eos_token": True}, "it adds EOS"),
        ("gpt2", ["a"], {}, "cannot find tokenizer merges"),
        ("gpt2", ["a"], {"merges": [], "pre": "novel"}, "unknown pre-tokenizer type: 'novel'"),
        ("novel", ["a"], {}, "unknown tokenizer: 'novel'"),
        ("none", ["a"], {}, "has no vocabulary"),
        ("bert", ["a", "<0x41>"], {"token_type": [1, 6]}, "cannot have byte tokens"),
        ("bert", ["a", "b"], {"bos_token_id": 0}, "it adds SEP"),
        ("rwkv", ["a", "\\n\\n"], {}, "no token for a newline"),
        ("rwkv", ["\\n", "ab"], {}, "the byte 0x61, which has no token of its own"),
        ("t5", ["a", "b", "c"], {"precompiled_charsmap": STRAY_TRIE}, "precompiled_charsmap is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_vocabularies_that_llama_cpp_cannot_use(tmp_path, capfd, kind, tokens, keys, cause):
    path = tiny(tmp_path / "bad.gguf", kind, tokens, **keys)
    for _ in ("first sight", "again"):
        with pytest.raises(ModelError, match=f"bad.gguf.*{cause}"):
            ModelTokenizer(path)
    assert capfd.readouterr() == ("", "")
