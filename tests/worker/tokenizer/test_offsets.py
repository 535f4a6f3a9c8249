"""Each token's characters, for a GGUF. Those of a tokenizer.json are tested with that kind of model."""

import random

import pytest

from bench.tokenizer_json import write_tokenizer_json
from tests.support.reference import shipped_model
from tests.support.texts import hard_texts, variant
from tokenmill import Chat, Client, Trusted, gguf
from tokenmill.errors import UsageError
from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import vocabulary

TEXT = "Héllo  wörld, ﬁt 🦙!\n世界"


def covered(tokenizer, text, **options):
    return [text[start:end] for start, end in tokenizer.offsets(text, add_special=False, **options)]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["native", "llama.cpp"])
@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("llama-bpe", "Hi 🦙é", ["Hi", " 🦙", "🦙", "🦙", "é"]),
        ("llama-spm", "1 Hi🦙", ["1", "1", " Hi", "🦙", "🦙", "🦙", "🦙"]),
        ("bert-bge", " UNAFFABLE,  Crème\0 a🦙b", ["UNA", "FFA", "BLE", ",", "Cr", "ème", "a🦙b"]),
        ("nomic-bert-moe", "  Ｈｉ  ﬁt \U00010d50\U00010d50", ["Ｈｉ", "ﬁt", "\U00010d50", "\U00010d50\U00010d50"]),
        ("gpt-neox", "a    b", ["a", "    ", "b"]),
    ],
)
def test_pieces_that_do_not_spell_the_text(name, text, expected, engine):
    assert covered(shipped_model(name), text, engine=engine) == expected


@pytest.mark.parametrize("engine", ["native", "llama.cpp"])
def test_a_byte_without_a_token_belongs_to_none(tmp_path, engine):
    tokens = [text if text != "Ą" else "<gone>" for text in shipped_model("gpt-2").metadata["tokenizer.ggml.tokens"]]
    gguf.write_vocabulary(
        shipped_model("gpt-2").metadata, tmp_path / "m.gguf", changes={"tokenizer.ggml.tokens": tokens}
    )
    assert ModelTokenizer(tmp_path / "m.gguf").offsets("é\x04\x04!b", engine=engine) == [(0, 1), (3, 4), (4, 5)]


@pytest.mark.slow
def test_a_vocabulary_that_only_llama_cpp_has(tmp_path):
    tokenizer = ModelTokenizer(variant("nomic-bert-moe", tmp_path, **{"normalizer.nfc": True}))
    assert tokenizer.fallback_reason
    for text in (TEXT, "a \U00010d50\U00010d50 b</s>c", "cafe\u0301 ½x", ""):
        assert tokenizer.offsets(text, parse_special=True) == shipped_model("nomic-bert-moe").offsets(
            text, parse_special=True
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama-bpe", "phi-3", "bert-bge", "nomic-bert-moe"])
def test_a_batch_of_hard_texts(name):
    tokenizer = shipped_model(name)
    texts = [text.decode() for text in hard_texts(tokenizer.vocabulary, 150, valid=True)]
    tokens, slow = (tokenizer.encode_batch(texts, offsets=True, engine=engine) for engine in ("native", "llama.cpp"))
    for index, text in enumerate(texts):
        offsets = tokens.offsets(index)
        assert offsets == slow.offsets(index) == tokenizer.offsets(text) and tokens.ids(index) == tokenizer.encode(text)
        inner = offsets[1 : len(offsets) - len(tokenizer.vocabulary.suffix)]
        assert len(offsets) == len(tokens[index]) and set(offsets) - set(inner) <= {(0, 0)}
        assert inner == sorted(inner) and all(0 <= start <= end <= len(text) for start, end in inner)


def test_through_a_job():
    model = vocabulary("llama-bpe")
    with Client(workers=1) as client:
        documents = [TEXT, ["é", 128009, Trusted("<|eot_id|>")]]
        with_offsets, without = (client.tokenize(documents, model=model, offsets=wanted) for wanted in (True, False))
        assert with_offsets.result().offsets(0) == shipped_model("llama-bpe").offsets(TEXT)
        assert with_offsets.result().offsets(1) == [(0, 0), (0, 1), (1, 1), (1, 11)]
        with pytest.raises(UsageError, match="without offsets=True"):
            without.result().offsets(0)
        with pytest.raises(UsageError, match="Document 1 is a chat"):
            client.tokenize(["a", Chat([])], model=model, offsets=True).result()


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("llama-bpe", None),
        ("llama-spm", None),
        ("bert-bge", "google-bert/bert-base-uncased"),
        ("nomic-bert-moe", "FacebookAI/xlm-roberta-base"),
    ],
)
def test_offsets_equal_those_of_tokenizers(tmp_path, name, repository):
    import tokenizers
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(repository, "tokenizer.json") if repository else tmp_path / "tokenizer.json"
    if not repository:
        write_tokenizer_json(vocabulary(name), path)
    ours, theirs, chance = shipped_model(name), tokenizers.Tokenizer.from_file(str(path)), random.Random(0)
    parts = (*TEXT.split(), " ", "  ", "\n", "\t", "unaffable", "12345", "Привет", "x=1;", "½", "\U0001fae8", "\u200b")
    for _ in range(1000):
        text = "".join(chance.choices(parts, k=chance.randrange(12)))
        expected = theirs.encode(text)
        if ours.encode(text, add_special=bool(repository)) == expected.ids:
            assert ours.offsets(text, add_special=bool(repository)) == expected.offsets, text
        else:
            assert repository == "FacebookAI/xlm-roberta-base", text
