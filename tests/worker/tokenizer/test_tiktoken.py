"""tiktoken's encodings as models, beside tiktoken itself."""

import json
import pickle
import random
import sys

import pytest
import tiktoken

from tests.support.texts import hard_texts
from tests.support.tiktoken_files import ENCODINGS
from tokenmill import Client, Tokenizer, Trusted, open_dataset
from tokenmill.errors import InputError, ModelError, UsageError
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.tiktoken import translation

pytestmark = pytest.mark.usefixtures("local_tiktoken")

BYTES = {bytes([byte]): byte for byte in range(256)}
# Where the patterns differ from each other, and from how other libraries read them.
PARTS = (
    *(
        " ",
        "  ",
        "\n",
        "\r\n",
        "\t",
        "\x85",
        "\xa0",
        "\x1c",
        "1",
        "2345678",
        "٣",
        "½",
        "/",
        "!",
        "'",
        "'S",
        "'ſ",
        "'ll",
    ),
    *("a", "A", "É", "é", "ǅ", "\u0301", "語", "\U00010d50", "\U0001fae8", "<|endoftext|>", "<|reserved_200018|>"),
)


def own(pattern_of="cl100k_base", ranks=BYTES, specials=None):
    pattern = tiktoken.get_encoding(pattern_of)._pat_str if pattern_of in ENCODINGS else pattern_of
    return tiktoken.Encoding("own", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials or {})


def assert_exact(tokenizer, encoding, texts):
    for parse_special, allowed in ((False, set()), (True, "all")):
        expected = [encoding.encode(text, allowed_special=allowed, disallowed_special=()) for text in texts]
        for engine in ("auto", "tiktoken"):
            tokens = tokenizer.encode_batch(texts, parse_special=parse_special, engine=engine)
            assert [text for at, text in enumerate(texts) if tokens.ids(at) != expected[at]] == []
        assert [tokenizer.encode(text, parse_special=parse_special) for text in texts] == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cl100k_base", "p50k_edit", "o200k_harmony"])
def test_the_core_gives_tiktokens_ids(name):
    tokenizer, encoding, chance = ModelTokenizer(f"tiktoken://{name}"), tiktoken.get_encoding(name), random.Random(0)
    assert tokenizer.fallback_reason is None
    texts = ["".join(chance.choices(PARTS, k=chance.choice((3, 12, 150)))) for _ in range(1500)]
    texts += [text.decode() for text in hard_texts(tokenizer.vocabulary, 300, valid=True)]
    assert_exact(tokenizer, encoding, texts)
    assert tokenizer.decode_batch(tokenizer.encode_batch(texts)) == texts
    for text in texts[:200]:
        offsets = tokenizer.offsets(text)
        assert offsets == tokenizer.offsets(text, engine="tiktoken")
        assert [start for start, _ in offsets] == encoding.decode_with_offsets(encoding.encode_ordinary(text))[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_ids_in_any_order_merge_as_in_tiktoken(seed):
    """A trained vocabulary numbers a token after its parts, but tiktoken does not ask for that."""
    chance = random.Random(seed)

    def word(longest):
        return "".join(chance.choices("abc", k=chance.randint(2, longest)))

    tokens = dict.fromkeys(word(6).encode() for _ in range(150))
    encoding = own(ranks=BYTES | {token: 256 + at for at, token in enumerate(tokens)})
    tokenizer = ModelTokenizer(encoding)
    assert tokenizer.fallback_reason is None
    assert_exact(tokenizer, encoding, [word(chance.choice((6, 20, 300))) for _ in range(2000)])


def test_a_token_has_the_one_merge_that_makes_it():
    ranks = BYTES | {b"ab": 256, b"bc": 257, b"abc": 258, b"xyz": 259}
    assert list(translation.merges_of(ranks)) == [[b"a", b"b"], [b"b", b"c"], [b"ab", b"c"]]


@pytest.mark.slow
def test_a_model_an_encoding_and_their_pickles_are_one_tokenizer():
    encoding = tiktoken.get_encoding("cl100k_base")
    for model in ("tiktoken://gpt-4-0613", encoding):
        tokenizer = pickle.loads(pickle.dumps(Tokenizer(model)))
        assert tokenizer.encode("Hello world") == [9906, 1917]
    assert (tokenizer.vocab_size, tokenizer.bos_id, tokenizer.stop_ids) == (encoding.n_vocab, None, [100257])
    assert tokenizer.eos_id == tokenizer.token_id("<|endoftext|>") == encoding.eot_token
    document = ["a <|endoftext|> \n ", Trusted("<|endoftext|>"), " \n ", 7]
    expected = [*encoding.encode_ordinary(document[0]), 100257, *encoding.encode(" \n "), 7]
    assert tokenizer.encode(document) == tokenizer.encode(document, engine="tiktoken") == expected


@pytest.mark.slow
def test_an_encoding_of_ones_own():
    encoding = own(specials={"<|end|>": 300, "MARK": 301, "<>": 302})
    tokenizer = pickle.loads(pickle.dumps(ModelTokenizer(encoding)))
    assert tokenizer.fallback_reason is None
    assert_exact(tokenizer, encoding, ["MARK", "<>", "a<|end|>MARK\n<>"])
    with Client(workers=1) as client, pytest.raises(UsageError, match="must be a path or a URL"):
        client.count(["a"], model=encoding)


def test_what_the_core_lacks_is_left_to_tiktoken():
    encoding = own(r"\w+|\s", BYTES | {b"a ": 256, b"ab": 257})
    tokenizer = ModelTokenizer(encoding)
    assert "split pattern" in tokenizer.fallback_reason
    assert_exact(tokenizer, encoding, ["ab a, b"])
    with pytest.raises(InputError, match="tiktoken refuses it"):
        ModelTokenizer(own(ranks={b"a": 0})).encode("b")


def test_certification_catches_a_pattern_that_is_read_wrongly(monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path))
    encoding = own(ranks=BYTES | {b"\n ": 256})
    monkeypatch.setitem(translation._SPLITS, (encoding._pat_str,), "llama-bpe")
    assert "tiktoken gives" in ModelTokenizer(encoding).fallback_reason


@pytest.mark.slow
def test_a_dataset_is_audited_against_tiktoken(tmp_path):
    encoding, texts = tiktoken.get_encoding("cl100k_base"), [f"Größe {number}, 你好 \n " for number in range(50)]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    with Client(workers=1) as client:
        job = client.tokenize_dataset([tmp_path / "a.jsonl"], model=encoding, out=tmp_path / "out", audit=1)
        manifest = job.result()
        assert client.count(texts[:1], model="tiktoken://gpt-4") == [len(encoding.encode(texts[0]))]
        with pytest.raises(ModelError, match="is no GGUF"):
            client.score(texts[:1], model=encoding).result()
    assert (manifest["engine"], manifest["audited"], manifest["vocabulary"]["library"]) == ("native", 50, "tiktoken")
    dataset = open_dataset(tmp_path / "out")
    assert [ids.tolist() for ids in dataset] == encoding.encode_batch(texts) and dataset.text(3) == texts[3]


def test_mistakes_are_named(monkeypatch):
    def offline(name):
        raise OSError("no route")

    with pytest.raises(ModelError, match=r"no encoding or model that tiktoken knows.* o200k_base"):
        Tokenizer("tiktoken://o200k")
    monkeypatch.setattr(tiktoken, "get_encoding", offline)
    with pytest.raises(ModelError, match=r"cannot load o200k_base .*no route.* TIKTOKEN_CACHE_DIR"):
        Tokenizer("tiktoken://gpt-4o")
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    with pytest.raises(ModelError, match="pip install tiktoken"):
        Tokenizer("tiktoken://gpt-4o")
