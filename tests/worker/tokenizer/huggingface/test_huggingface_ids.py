"""A tokenizer.json gives the ids and offsets of `tokenizers`, on either engine and with either of its versions."""

import json
import random
import unicodedata
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import pytest

from bench.corpora import corpus
from tests.support.cli import tokenmill
from tests.support.huggingface import NATIVE, Oracle, build
from tests.support.models import SMOLLM2, T5
from tests.support.small_vocabularies import BYTE_SPELLINGS, pair_merges
from tests.support.texts import hard_documents, hard_texts, listed
from tokenmill import Trusted, open_dataset
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines import pack
from tokenmill_worker.tokenizer.huggingface.characters import disputed_digits, library_classes
from tokenmill_worker.tokenizer.huggingface.translation import NORMAL_FORMS
from tokenmill_worker.tokenizer.opening import open_model

PUBLISHED = (
    SMOLLM2,
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    T5,
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-multilingual-cased",
)
BUILT = (*NATIVE, "unsqueezed", "unknown-split")
EXTENDED = pytest.mark.extended
MODELS = [*BUILT, *(pytest.param(name, marks=EXTENDED) for name in PUBLISHED)]
PROSE = "Größe  déjà vu, cafe\u0301 Tiếng Việt ﬁn --------- 你好，世界。 नमस्ते 🦙 {x}\x04y\n\n  He's 12345."

Open = Callable[[str], tuple[ModelTokenizer, Oracle]]


@pytest.fixture(scope="module")
def opened(tmp_path_factory: pytest.TempPathFactory) -> Open:
    root, known = tmp_path_factory.mktemp("tokenizers"), {}

    def open_both(name: str) -> tuple[ModelTokenizer, Oracle]:
        if name not in known:
            tokenizer = ModelTokenizer(name if name in PUBLISHED else build(name, root / name))
            known[name] = tokenizer, Oracle(Path(tokenizer.model.files.folder))
        return known[name]

    return open_both


def assert_exact(
    tokenizer: ModelTokenizer, oracle: Oracle, texts: Sequence[str], *, parse_special: bool = False
) -> None:
    batch, ends = TextBatch.of([text.encode() for text in texts]), {tokenizer.vocabulary.bos, tokenizer.vocabulary.eos}
    found = listed(tokenizer.engine().encode(batch, add_special=True, parse_special=parse_special))
    added = len(tokenizer.vocabulary.prefix), -len(tokenizer.vocabulary.suffix) or None
    for text, ids in zip(texts, found, strict=True):
        expected = oracle.encode(text, parse_special=parse_special).ids
        if not parse_special and not ends.isdisjoint(expected[slice(*added)]):
            assert ends.isdisjoint(ids[slice(*added)]), text
        else:
            assert ids == expected, text


def left_to_library(tokenizer: ModelTokenizer, texts: Sequence[str]) -> list[str]:
    batch = TextBatch.of([text.encode() for text in texts])
    return [texts[at] for at in tokenizer.engine().encode(batch, add_special=False, parse_special=False).by_library]


def hard(tokenizer: ModelTokenizer, count: int) -> list[str]:
    return [text.decode() for text in hard_texts(tokenizer.vocabulary, count, valid=True)]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_hard_texts(opened: Open, name: str) -> None:
    tokenizer, oracle = opened(name)
    assert (tokenizer.fallback_reason is None) == (name not in ("unsqueezed", "unknown-split")), (
        tokenizer.fallback_reason
    )
    texts = hard(tokenizer, 20_000 if name in PUBLISHED else 700)
    for parse_special in (False, True):
        assert_exact(tokenizer, oracle, texts, parse_special=parse_special)
    # One text takes a shorter way.
    assert [tokenizer.encode(text) for text in texts] == [ids.tolist() for ids in tokenizer.encode_batch(texts)]
    if tokenizer.fallback_reason is None:
        assert len(left_to_library(tokenizer, texts)) < 0.8 * len(texts)


@pytest.mark.parametrize("name", ["qwen", "pythia", "t5", "flan", "bert"])
def test_letters_with_marks(opened: Open, name: str) -> None:
    """Whether a normalizer changes a character depends on its neighbours."""
    letters = [
        *"aeAΩ ǖ©²ｶ가ᄀেकนها\n",
        *"\u0301\u0316\u0323\u0338\u1161\u11a8\u09be\u093c\u0e38\u0e48\u0651\u0654\ufe0f\u200dﾞ",
    ]
    chance = random.Random(0)
    assert_exact(*opened(name), ["".join(chance.choices(letters, k=chance.randint(2, 4))) for _ in range(5000)])


@pytest.mark.parametrize("name", ["llama3", "qwen", "gpt-oss", "tekken", "deepseek", "pythia", "llama2", "gemma"])
def test_real_text_stays_on_the_core(opened: Open, name: str) -> None:
    texts = [PROSE, "École ÉTÉ ǅ ПРИВЕТмир it'ſ", "\U0001fa77 \U00031350 \U000e0067 \ue000 \u0378", "ক়া Å"]
    assert_exact(*opened(name), texts)
    assert not left_to_library(opened(name)[0], texts)


def with_changes(name: str, folder: Path, **changes: object) -> tuple[ModelTokenizer, Oracle]:
    file = build(name, folder) / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"added_tokens": [], "post_processor": None} | changes))
    tokenizer = ModelTokenizer(folder)
    assert tokenizer.fallback_reason is None
    return tokenizer, Oracle(folder)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("gpt-oss", marks=pytest.mark.slow, id="usual"),
        *(pytest.param(name, marks=EXTENDED) for name in NATIVE[:8]),
    ],
)
def test_the_class_of_every_code_point(name: str, tmp_path: Path) -> None:
    """In this vocabulary a character merges with the one before it, unless the pattern splits there."""
    keys = pair_merges([*"aA1!", *BYTE_SPELLINGS[0x80:0xC0]], [*BYTE_SPELLINGS[:0x80], *BYTE_SPELLINGS[0xC2:0xF5]])
    model = {"type": "BPE", "vocab": {text: at for at, text in enumerate(keys["tokens"])}, "merges": keys["merges"]}
    tokenizer, oracle = with_changes(name, tmp_path, model=model, normalizer=None)
    each = every_code_point("a?Aa?1?!?'?a ")
    # The planes in between are unassigned, and those after are private.
    each = [*each[:0x40000], *each[0x40000::97], *each[0xDF800:0xE0800]]
    texts = ["".join(each[at : at + 64]) for at in range(0, len(each), 64)]
    assert all(set(text) & set(disputed_digits()) for text in left_to_library(tokenizer, texts))
    assert_exact(tokenizer, oracle, texts)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param("NFC", marks=pytest.mark.slow, id="usual"),
        *(pytest.param(form, marks=EXTENDED) for form in NORMAL_FORMS),
    ],
)
def test_the_normal_form_of_every_code_point(form: str, tmp_path: Path) -> None:
    tokenizer, oracle = with_changes("qwen", tmp_path, normalizer={"type": form})
    letters = every_code_point("?", 0x30000)
    # What the library knows and Python does not is among the marks and letters of its own classes.
    known = [letter for letter in letters if library_classes()[ord(letter)] and not "\u3400" <= letter < "\ua000"]
    texts = [f"a\u0345{letter}\u0334" for letter in known if not "\U00020000" <= letter < "\U0002f800"]
    texts += [parts for letter in letters if (parts := unicodedata.normalize("NFD", letter)) != letter]
    texts += ["".join(letters[at : at + 16]) for at in range(0, len(letters), 16)]
    assert_exact(tokenizer, oracle, texts)
    assert len(left_to_library(tokenizer, texts)) < 0.02 * len(texts)


def test_normalizing_neither_makes_nor_breaks_an_added_token(opened: Open) -> None:
    texts = ["<tool>\u0338", "MAR\u212a e\u0301", "<|im_end|>\u0338 e\u0301"]
    for parse_special in (False, True):
        assert_exact(*opened("qwen"), texts, parse_special=parse_special)


def every_code_point(layout: str, stop: int = 0x110000) -> list[str]:
    """A document for each, since one doubtful character sends its neighbours to the library too."""
    return [layout.replace("?", chr(point)) for point in range(stop) if not 0xD800 <= point < 0xE000]


@EXTENDED
@pytest.mark.parametrize("name", [*PUBLISHED, "llama3", "qwen", "llama2"])
def test_every_code_point(opened: Open, name: str) -> None:
    singles, rest = every_code_point("a?b ?1 ?", 0x20000), every_code_point("a? ")[0x1F800:]
    assert_exact(*opened(name), singles + ["".join(rest[at : at + 256]) for at in range(0, len(rest), 256)])


@EXTENDED
@pytest.mark.parametrize("name", [*PUBLISHED, "llama3", "qwen", "llama2"])
def test_corpora(opened: Open, name: str) -> None:
    for kind in ("prose", "code", "mixed", "posts"):
        with open(corpus(kind), "rb") as lines:
            texts = [json.loads(line)["text"][:20_000] for line in islice(lines, 0, None, 80)]
        assert_exact(*opened(name), texts)


@pytest.mark.parametrize("name", ["t5", pytest.param(T5, marks=EXTENDED)])
def test_text_never_gives_bos_or_eos(opened: Open, name: str) -> None:
    tokenizer, oracle = opened(name)
    eos = tokenizer.vocabulary.eos
    for text in ("a</s>b", "a＜/s＞b"):
        assert oracle.encode(text).ids.count(eos) == 2
        for engine in ("native", "tokenizers"):
            assert tokenizer.encode(text, engine=engine).count(eos) == 1
            assert tokenizer.encode([text, Trusted("<pad>")], engine=engine).count(eos) == 1
    assert tokenizer.encode("a</s>b", parse_special=True).count(eos) == 2
    assert tokenizer.encode("a<pad>b") == oracle.encode("a<pad>b").ids


@pytest.mark.parametrize("name", NATIVE)
def test_trusted_parts_and_ids(opened: Open, name: str) -> None:
    tokenizer, oracle = opened(name)
    batch = pack(list(hard_documents(tokenizer.vocabulary, 400)), tokenizer.vocabulary)
    native, library = (
        listed(tokenizer.engine(engine).encode(batch, add_special=True, parse_special=False))
        for engine in ("native", "tokenizers")
    )
    assert native == library
    start, end = (tokenizer.vocabulary.token_id(text) for text in ("<|im_start|>", "<|im_end|>"))
    for engine in ("native", "tokenizers"):
        whole = oracle.encode("<|im_start|>Hi there<|im_end|> you", parse_special=True).ids
        assert tokenizer.encode([Trusted("<|im_start|>"), "Hi there", end, " you"], engine=engine) == whole
        ids = tokenizer.encode([Trusted("<|im_start|>"), "Hi <|im_end|><|im_start|>"], engine=engine)
        assert (ids.count(start), ids.count(end)) == (1, 0)


def character_spans(tokenizer: ModelTokenizer, engine: str, text: str) -> list[tuple[int, int]]:
    return tokenizer.offsets(text, add_special=False, engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("name", NATIVE)
def test_both_engines_place_tokens_alike(opened: Open, name: str) -> None:
    tokenizer, _ = opened(name)
    for text in [PROSE, *hard(tokenizer, 150)]:
        assert character_spans(tokenizer, "native", text) == character_spans(tokenizer, "tokenizers", text), text


@EXTENDED
@pytest.mark.parametrize("name", [*PUBLISHED, *BUILT])
def test_offsets_are_those_of_tokenizers_0(opened: Open, name: str) -> None:
    tokenizer, _ = opened(name)
    folder = Path(tokenizer.model.files.folder)
    oracle = Oracle(folder, post_processor=None)
    assert oracle.is_old, "transformers no longer needs tokenizers 0.x. Install that version for this test."
    # This is what places tokens under version 1.
    aligner = tokenizer.reference.aligner
    texts = [PROSE]
    for kind in ("prose", "code", "mixed"):
        with open(corpus(kind), "rb") as lines:
            texts += [json.loads(line)["text"][:1500] for line in islice(lines, 0, None, 150)]
    for text in texts:
        expected = oracle.encode(text)
        # The library's own offsets slip when SentencePiece's rules delete the first character.
        if "s>" not in text and text[:1].isprintable():
            assert character_spans(tokenizer, "auto", text) == expected.offsets, text
            assert aligner.align(text, expected.ids) == expected.offsets, text


@pytest.mark.parametrize("name", ["llama3", "pythia", "llama2", "mistral", "gemma"])
def test_decoding_gives_the_text_back(opened: Open, name: str) -> None:
    tokenizer, _ = opened(name)
    text = PROSE.replace("e\u0301", "é")
    assert tokenizer.decode(tokenizer.encode(text, add_special=False)) == text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama3", "qwen", "pythia", "smollm", pytest.param(SMOLLM2, marks=EXTENDED)])
def test_a_trimmed_vocabulary_gives_the_same_ids(opened: Open, name: str) -> None:
    first, oracle = opened(name)
    trimmed = 0
    for at, text in enumerate(
        [PROSE, ".\x04.\x04.\x04.", "<tool>\u0338 de\u0301ja\u0300", "e\u0301te\u0301", *hard(first, 40)]
    ):
        # An engine stops trimming once that has cost as much as the whole vocabulary.
        engine, parse_special = open_model(first.location).reference, at % 2 == 1
        tokens = engine.encode(TextBatch.of([text.encode()]), add_special=True, parse_special=parse_special)
        assert tokens.ids.tolist() == oracle.encode(text, parse_special=parse_special).ids, text
        trimmed += engine._trimmer is not None
    assert trimmed > 20


def test_a_text_that_is_not_normal_loads_no_whole_library(opened: Open) -> None:
    model = open_model(opened("qwen")[0].location)
    model.reference.encode(TextBatch.of(["e\u0301te\u0301".encode()]), add_special=True, parse_special=False)
    assert model.reference._trimmer is not None


def test_a_dataset_counts_what_went_to_the_library(opened: Open, tmp_path: Path) -> None:
    texts = ["École", "cafe\u0301", "x <ab> y", "plain"]
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    model = opened("qwen")[0].location
    done = tokenmill("tokenize", tmp_path / "texts.jsonl", "--model", model, "--out", tmp_path / "out")
    assert "the core left 1 document to tokenizers" in done.stdout
    dataset = open_dataset(tmp_path / "out")
    assert [dataset.text(index) for index in range(len(dataset))] == texts
