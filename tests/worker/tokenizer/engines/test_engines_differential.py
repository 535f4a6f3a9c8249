"""Both engines against llama.cpp's own binding, for every shipped vocabulary and every option."""

import itertools

import pytest

from tests.support.reference import VOCABULARIES, reference, shipped_model
from tests.support.texts import hard_documents, hard_texts, listed
from tokenmill import Trusted
from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer.engines import pack
from tokenmill_worker.tokenizer.engines.native import NativeEngine
from tools.llama_source import vocabulary

SEPARATOR = b"\n__ggml_vocab_test__\n"
ENGINES = ("native", "llama.cpp")
WITHOUT_VECTORS = ("aquila", "baichuan", "gpt-neox", "nomic-bert-moe")
NORMALISING = ("bert-bge", "nomic-bert-moe")


@pytest.fixture(scope="module", params=VOCABULARIES)
def name(request):
    return request.param


@pytest.fixture(params=[1, pytest.param(25, marks=pytest.mark.extended)], ids=["few", "many"])
def count(request):
    return 120 * request.param


@pytest.mark.slow
def test_auto_is_the_native_engine(name):
    model = shipped_model(name)
    assert model.fallback_reason is None
    assert model.engine().name == model.engine("native").name == "native"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_llama_cpps_own_vectors(name, engine):
    path = vocabulary(name)
    if name in WITHOUT_VECTORS:
        assert not path.with_suffix(".gguf.inp").exists()
        return
    texts = path.with_suffix(".gguf.inp").read_bytes().removesuffix(SEPARATOR).split(SEPARATOR)
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    tokens = shipped_model(name).engine(engine).encode(TextBatch.of(texts), add_special=False, parse_special=False)
    assert len(expected) > 40
    assert listed(tokens) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("add_special", "parse_special"), [(True, False), (False, True)])
def test_hard_texts(name, count, add_special, parse_special):
    model, options = shipped_model(name), {"add_special": add_special, "parse_special": parse_special}
    texts = list(hard_texts(model.vocabulary, count, seed=parse_special))
    expected = list(zip(texts, reference(name).many(texts, **options), strict=True))
    for engine in ENGINES:
        tokens = model.engine(engine).encode(TextBatch.of(texts), **options)
        assert tokens.ids.dtype == model.vocabulary.dtype
        assert list(zip(texts, listed(tokens), strict=True)) == expected


@pytest.mark.slow
def test_the_slow_twins_of_the_tuned_loops(name, count):
    model = shipped_model(name)
    texts = list(hard_texts(model.vocabulary, count, seed=2))
    texts.append(b"".join(texts[:40]))
    expected = reference(name).many(texts)
    twins = [{"instructions": instructions} for instructions in _core.instruction_sets()[1:]]
    for twin in (*twins, {"general_splitter": True}):
        engine = NativeEngine(model.model.keys, model.vocabulary, **twin)
        for _ in ("cold cache", "warm cache"):
            assert listed(engine.encode(TextBatch.of(texts), add_special=False, parse_special=False)) == expected, twin


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_wholly_trusted_text_is_parsed(name, count, engine):
    model = shipped_model(name)
    texts = [text.decode() for text in hard_texts(model.vocabulary, count // 2, seed=3, valid=True)]
    batch = pack([[Trusted(text)] for text in texts], model.vocabulary)
    tokens = model.engine(engine).encode(batch, add_special=True, parse_special=False)
    assert listed(tokens) == reference(name).many(texts, add_special=True, parse_special=True)


@pytest.mark.slow
@pytest.mark.parametrize("parse_special", [False, True])
def test_trusted_parts_ids_and_spans_agree(name, count, parse_special):
    model = shipped_model(name)
    documents = list(hard_documents(model.vocabulary, count // 2, seed=4 + parse_special))
    batch = pack(documents, model.vocabulary)
    options = {"add_special": not parse_special, "parse_special": parse_special, "append": [7]}
    ours = model.engine("native").encode(batch, spans=True, **options)
    theirs = model.engine("llama.cpp").encode(batch, spans=name not in NORMALISING, **options)
    assert not ours.refused and not theirs.refused
    assert list(zip(documents, listed(ours), strict=True)) == list(zip(documents, listed(theirs), strict=True))
    assert listed(model.engine("native").encode(batch, **options)) == listed(ours)
    for index, (first, last) in enumerate(itertools.pairwise(ours.offsets.tolist())):
        spans = ours.spans[first:last].tolist()
        assert all(0 <= begin <= end <= len(batch.text(index)) for begin, end in spans)
        assert spans == (sorted(spans) if name in NORMALISING else theirs.spans[first:last].tolist()), documents[index]


@pytest.mark.slow
def test_pieces_and_facts_are_llama_cpps(name):
    import llama_cpp

    ours, vocab = shipped_model(name).vocabulary, reference(name).vocab
    assert ours.size == llama_cpp.llama_vocab_n_tokens(vocab)
    assert ours.end_of_generation == [token for token in range(ours.size) if llama_cpp.llama_vocab_is_eog(vocab, token)]
    assert ours.prefix + ours.suffix == reference(name).ids("", add_special=True)
    buffer = (llama_cpp.ctypes.c_char * 4096)()
    for token in (*range(0, ours.size, 97), *ours.specials.values()):
        size = llama_cpp.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, True)
        assert ours.piece(token) == buffer[:size]
        assert ours.attributes[token] == llama_cpp.llama_vocab_get_attr(vocab, token)
