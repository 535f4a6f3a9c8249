"""Certification and the audit, against a core that was handed the wrong tables."""

import pytest

from tests.support.reference import shipped_model
from tests.support.texts import hard_documents, hard_texts, listed, variant
from tokenmill.errors import AuditError, ModelError, UsageError
from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines import Audited, audit, pack
from tokenmill_worker.tokenizer.engines.native import NativeEngine
from tools.llama_source import vocabulary

OPTIONS = {"add_special": True, "parse_special": False}
GOOD, BAD = b"A plain sentence.", b"She gazed at it."


@pytest.fixture
def open_with_fault(monkeypatch, tmp_path):
    """Opens a vocabulary as a build would whose core misreads some of its arguments."""
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path))
    tokenizer = _core.Tokenizer

    def open_with_fault(name, **faults):
        def faulty(**arguments):
            return tokenizer(**arguments | {key: fault(arguments[key]) for key, fault in faults.items()})

        monkeypatch.setattr(_core, "Tokenizer", faulty)
        return ModelTokenizer(str(vocabulary(name)))

    return open_with_fault


@pytest.fixture
def flawed(open_with_fault):
    """Lacks GPT-2's last merge, which is too rare for certification to meet."""
    model = open_with_fault("gpt-2", merges=lambda merges: merges[: -8 - len("Ġg azed".encode())])
    assert model.engine().name == "native"
    return model


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("gpt-2", {"pre": lambda _: "qwen2"}),
        ("llama-spm", {"scores": lambda scores: -scores}),
        ("phi-3", {"attributes": lambda attributes: attributes & 255}),
    ],
    ids=["splitter", "scores", "space stripping"],
)
def test_a_core_that_differs_is_not_used(open_with_fault, name, faults):
    for _ in ("first sight", "cached verdict"):
        model = open_with_fault(name, **faults)
        assert model.engine().name == "llama.cpp"
        assert "the native core gives" in model.fallback_reason
        with pytest.raises(ModelError, match=r"cannot use the native engine: on a probe.*engine='llama\.cpp"):
            model.engine("native")


def test_a_kind_that_the_core_lacks_falls_back(tmp_path):
    model = ModelTokenizer(variant("gpt-2", tmp_path, model="hybriddna"))
    assert "hybriddna" in model.fallback_reason
    audited = model.audited("auto", None)
    assert listed(audited.encode(TextBatch.of([b"Hello"]), **OPTIONS)) == [[15496]]
    assert (audited.name, audited.checked) == ("llama.cpp", 0)
    with pytest.raises(ModelError, match="hybriddna"):
        model.engine("native")
    with pytest.raises(UsageError, match="no engine 'fast'"):
        model.engine("fast")


def test_a_full_audit_names_the_document(flawed):
    audited = flawed.audited("auto", 1)
    with pytest.raises(AuditError, match=r"from token 1 the native core gives .* llama\.cpp gives \[50255,") as caught:
        audited.encode(TextBatch.of([GOOD] * 30 + [BAD, GOOD]), **OPTIONS)
    assert (caught.value.index, audited.checked) == (30, 30)


def test_a_full_audit_reads_long_documents_to_their_end(flawed):
    with pytest.raises(AuditError):
        flawed.audited("auto", 1).encode(TextBatch.of([GOOD * 1000 + BAD]), **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("texts", [[BAD], [BAD * 1000], [GOOD * 1000] * 20 + [BAD]], ids=["short", "long", "both"])
def test_the_default_audit_checks_every_shard(flawed, texts):
    with pytest.raises(AuditError) as caught:
        flawed.audited("auto", None).encode(TextBatch.of(texts), **OPTIONS)
    assert caught.value.index == len(texts) - 1


def test_a_short_document_is_checked_even_if_it_comes_late(flawed):
    audited = flawed.audited("auto", None)
    audited.encode(TextBatch.of([GOOD * 1000]), **OPTIONS)
    with pytest.raises(AuditError):
        audited.encode(TextBatch.of([BAD]), **OPTIONS)


@pytest.mark.parametrize(("fraction", "checked"), [(0, 0), (0.001, 1), (0.25, 25), (1, 100)])
def test_a_fraction_is_that_share_of_the_documents(fraction, checked):
    model = ModelTokenizer(str(vocabulary("llama-spm")))
    audited = model.audited("native", fraction)
    for seed in range(10):
        batch = pack(list(hard_documents(model.vocabulary, 10, seed=seed)), model.vocabulary)
        audited.encode(batch, spans=True, append=[2], **OPTIONS)
    assert (audited.checked, audited.skipped) == (checked, 0)


def test_a_slice_of_a_long_document_keeps_its_trusted_parts_and_ids():
    model = ModelTokenizer(str(vocabulary("phi-3")))
    parts = [part for document in hard_documents(model.vocabulary, 300) for part in document]
    for start in range(0, 400, 50):
        audited = model.audited("native", None)
        batch = pack([parts[start:]], model.vocabulary)
        assert listed(audited.encode(batch, **OPTIONS)) == listed(model.reference.encode(batch, **OPTIONS))
        assert audited.checked == 1


def test_the_default_audit_spends_its_share_evenly(monkeypatch):
    model = ModelTokenizer(str(vocabulary("llama-spm")))
    native, clock = model.engine("native"), [0.0]

    def takes(engine, seconds):
        def encode(*arguments, real=engine.encode, **options):
            clock[0] += seconds
            return real(*arguments, **options)

        monkeypatch.setattr(engine, "encode", encode)

    takes(native, 0.002)
    takes(model.reference, 0.001)
    monkeypatch.setattr(audit, "perf_counter", lambda: clock[0])
    audited, counts = Audited(model.reference, native, None), []
    for _ in range(4):
        before = audited.checked
        for _ in range(500):
            audited.encode(TextBatch.of([GOOD, BAD]), **OPTIONS)
        counts.append(audited.checked - before)
    assert 0.005 < audited.checked * 0.001 / clock[0] < 0.02
    assert max(counts) - min(counts) <= 1


def test_the_sample_favours_text_unlike_what_it_has_seen(flawed):
    audited = flawed.audited("auto", None)
    with pytest.raises(AuditError):
        audited.encode(TextBatch.of([b"a" * 500, b"a" * 500, BAD] * 50), **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama-bpe", "qwen2", "gpt-2", "llama-spm", "phi-3"])
def test_a_trimmed_vocabulary_gives_the_whole_ones_ids(name):
    whole, fresh = shipped_model(name), ModelTokenizer(shipped_model(name).location)
    for number, text in enumerate(hard_texts(whole.vocabulary, 20, valid=True)):
        batch, options = TextBatch.of([text]), {"add_special": True, "parse_special": number % 2 == 0}
        trimmed = fresh.reference.trimmed_for(batch)
        assert listed(trimmed.encode(batch, **options)) == listed(whole.reference.encode(batch, **options))
        assert trimmed.load().size < whole.vocabulary.size / 4


def test_the_default_audit_loads_the_whole_vocabulary_only_to_settle_a_difference(monkeypatch):
    tokenizer, encode = ModelTokenizer(shipped_model("gpt-2").location), NativeEngine.encode
    audited = tokenizer.audited("native", None)
    audited.encode(TextBatch.of([GOOD]), **OPTIONS)
    assert (audited.checked, "_llama" in vars(tokenizer.model)) == (1, False)
    monkeypatch.setattr(NativeEngine, "encode", lambda self, _, **options: encode(self, TextBatch.of([BAD]), **options))
    with pytest.raises(AuditError):
        tokenizer.audited("native", None).encode(TextBatch.of([GOOD]), **OPTIONS)
    assert "_llama" in vars(tokenizer.model)
