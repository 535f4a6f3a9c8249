"""Vocabularies that are wrong as published, Ollama's mends, and overrides."""

import base64
import json
import re

import pytest

from tests.support.cli import tokenmill
from tests.support.datasets import documents, jsonl, saved
from tests.support.fleet import Daemon
from tests.support.redis import RedisServer
from tests.support.reference import reference
from tests.support.texts import variant
from tokenmill import Client, gguf
from tokenmill.errors import ModelError, UsageError
from tokenmill.gguf.writer import encode_header
from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import vocabulary

PRE, UNKNOWN = "tokenizer.ggml.pre", "tokenizer.ggml.unknown_token_id"
TEXT = "It's 12345 km,\n\n  isn't it? (x==1) \U00010d50"


@pytest.fixture
def pulled(tmp_path, monkeypatch):
    """Gives the Ollama name of a shipped vocabulary with another architecture, other keys and some tensors."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))

    def pull(name, architecture, keys=(), rows=()):
        changes = {key if "." in key else f"tokenizer.ggml.{key}": value for key, value in dict(keys).items()}
        types = {"tokenizer.ggml.precompiled_charsmap": "array[string]"} if architecture == "bert" else {}
        metadata = gguf.read_metadata(vocabulary(name)).changed({"general.architecture": architecture} | changes, types)
        tensors = [gguf.Tensor(tensor, (8, count), "F16", 0) for tensor, count in dict(rows).items()]
        saved(tmp_path / f"blobs/sha256-{'0' * 64}", encode_header(metadata.stored, metadata.types, tensors=tensors))
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{'0' * 64}"}
        saved(tmp_path / "manifests/registry.ollama.ai/library/m/latest", json.dumps({"layers": [layer]}).encode())
        return "ollama://m"

    return pull


@pytest.mark.slow
@pytest.mark.parametrize("pre", [None, "default", "llama-bpe"])
def test_ollamas_llama_3(pulled, pre):
    tokenizer = ModelTokenizer(pulled("llama-bpe", "llama", {"pre": pre}))
    assert tokenizer.encode(TEXT) == reference("llama-bpe").ids(TEXT, add_special=True)
    assert (tokenizer.vocabulary.eos, tokenizer.vocabulary.eot, tokenizer.flaw) == (128009, 128009, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "keys", "rows", "expected"),
    [
        ("llama", {"pre": "default"}, {}, {"pre": "default"}),
        ("gptoss", {"pre": "default"}, {}, {"pre": "gpt-4o"}),
        ("gpt-oss", {}, {}, {"pre": "gpt-2"}),
        ("glmocr", {"pre": "llama-bpe"}, {}, {"pre": "chatglm-bpe"}),
        ("glm4moelite", {"eos_token_ids": [5, 6, 7]}, {}, {"pre": "glm4", "eot_token_id": 6, "eom_token_id": 7}),
        ("mistral3", {"pre": "default"}, {"v.patch_embd.weight": 1}, {"pre": "tekken"}),
        ("mistral3", {"pre": "default"}, {}, {"pre": "default"}),
        ("lfm2", {}, {"output_norm.weight": 1}, {"pre": "lfm2"}),
        ("lfm2", {}, {"token_embd_norm.weight": 1}, {"pre": "gpt-2"}),
        ("gemma4", {"model": "llama"}, {}, {"model": "gemma4"}),
    ],
)
def test_ollamas_other_mends(pulled, architecture, keys, rows, expected):
    metadata = ModelTokenizer(pulled("gpt-2", architecture, keys, rows)).metadata
    assert {name: metadata[f"tokenizer.ggml.{name}"] for name in expected} == expected


def test_ollama_cuts_gemmas_vocabulary_to_its_embeddings(pulled):
    assert ModelTokenizer(pulled("llama-spm", "gemma3", rows={"token_embd.weight": 31_000})).vocabulary.size == 31_000
    rows = {"token_embd.weight": 32_000, "per_layer_token_embd.weight": 31_900}
    tokenizer = ModelTokenizer(pulled("llama-spm", "gemma3n", {"model": "gpt2", "token_type": [1] * 32_000}, rows))
    assert (tokenizer.vocabulary.size, tokenizer.encode(TEXT)) == (31_900, [1, *reference("llama-spm").ids(TEXT)])
    assert tokenizer.decode(tokenizer.encode("🦙", add_special=False)) == "🦙"


@pytest.mark.slow
def test_ollama_decodes_a_normalizer_in_base_64(pulled):
    charsmap = gguf.read_metadata(vocabulary("nomic-bert-moe")).raw("tokenizer.ggml.precompiled_charsmap")
    name = pulled("nomic-bert-moe", "bert", {"precompiled_charsmap": list(base64.b64encode(charsmap).decode())})
    assert ModelTokenizer(name).encode("ｆｕｌｌ ﬁt", add_special=False) == reference("nomic-bert-moe").ids(
        "ｆｕｌｌ ﬁt"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["command-r", "deepseek-coder", "deepseek-llm", "falcon", "gpt-2", "llama-bpe", "qwen2", "starcoder"]
)
def test_the_likely_pre_is_the_models_own(tmp_path, name):
    own = gguf.read_metadata(vocabulary(name))[PRE]
    assert f"--set {PRE}={own} " in ModelTokenizer(variant(name, tmp_path, pre=None)).flaw


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama-spm", "gemma-4", "bert-bge", "nomic-bert-moe"])
def test_sound_vocabularies_have_no_flaw(name):
    assert ModelTokenizer(vocabulary(name)).flaw is None


@pytest.mark.parametrize(
    ("name", "missing", "mend", "keep"),
    [("gpt-2", "pre", "gpt-2", "default"), ("nomic-bert-moe", "unknown_token_id", "3", "2")],
)
def test_a_dataset_is_refused_until_the_vocabulary_is_mended(tmp_path, name, missing, mend, keep):
    key, model = f"tokenizer.ggml.{missing}", variant(name, tmp_path, **{missing: None})
    command = ("tokenize", saved(tmp_path / "a.jsonl", jsonl([TEXT])), "--model", model, "--workers", 1, "--out")
    assert re.search(
        f"--set {key}={mend} .* The value {keep} keeps", tokenmill(*command, tmp_path / "no", code=1).stderr
    )
    assert not (tmp_path / "no").exists()
    tokenmill(*command, tmp_path / "mended", "--set", f"{key}={mend}")
    tokenmill(*command, tmp_path / "kept", "--set", f"{key}={keep}")
    small = tokenmill("encode", TEXT, "--model", model, "--json")
    assert small.stderr.count(f"--set {key}={mend}") == 1
    assert documents(tmp_path / "mended") == [reference(name).ids(TEXT, add_special=True)]
    assert documents(tmp_path / "kept") == [json.loads(small.stdout)["tokens"]] != documents(tmp_path / "mended")


def test_every_way_to_load_a_model_takes_overrides(tmp_path):
    model, flags = variant("gpt-2", tmp_path, pre="from-the-future"), ("--set", f"{PRE}=gpt-2")
    right = reference("gpt-2").ids(TEXT)
    with pytest.raises(ModelError, match="from-the-future"):
        ModelTokenizer(model)
    assert ModelTokenizer(model, overrides={PRE: "gpt-2"}).encode(TEXT) == right
    assert tokenmill("encode", TEXT, "--model", model, *flags).stdout.split() == list(map(str, right))
    assert tokenmill("decode", *right, "--model", model, *flags).stdout == TEXT
    tokenmill("compare", model, vocabulary("gpt-2"), *flags)
    tokenmill("vocab", model, "--out", tmp_path / "mended.gguf", *flags)
    assert ModelTokenizer(tmp_path / "mended.gguf").fingerprint == ModelTokenizer(vocabulary("gpt-2")).fingerprint
    with Client(workers=1) as client:
        settings = [{PRE: "gpt-2"}, {PRE: "gpt-2", "tokenizer.ggml.add_bos_token": True}] * 2
        jobs = [client.tokenize([TEXT], model=model, overrides=overrides) for overrides in settings]
        assert [job.result().ids(0) for job in jobs] == [right, [50256, *right]] * 2


def test_a_daemon_mends_one_of_its_models(tmp_path):
    model = variant("gpt-2", tmp_path, pre=None)
    with (
        RedisServer(tmp_path) as redis,
        Daemon(redis.url, {"raw": model, "mended": model}, f"--set=mended:{PRE}=gpt-2", root=tmp_path),
    ):
        mended, raw = (tokenmill("encode", TEXT, "--model", name, "--redis", redis.url) for name in ("mended", "raw"))
    assert (mended.stdout.split(), mended.stderr) == (list(map(str, reference("gpt-2").ids(TEXT))), "")
    assert raw.stdout != mended.stdout and f"--set {PRE}=gpt-2" in raw.stderr
    flags = ("--model", f"a={model}", "--model", f"b={model}", "--redis", redis.url, "--set", f"{PRE}=gpt-2")
    assert f"--set a:{PRE}=gpt-2" in tokenmill("worker", *flags, code=2).stderr


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"pre": "gpt-2"}, f"The nearest is {PRE}"),
        ({"tokenizer.ggml.tokens": "a"}, "not a key that can be set"),
        ({"tokenizer.ggml.add_bos_token": "yes"}, "true or false"),
        ({UNKNOWN: -1}, "a token's id"),
        ({UNKNOWN: 50257}, "ids 0 to 50256"),
        ([PRE], "must be a dict"),
    ],
)
def test_an_override_that_would_have_no_effect_is_refused(overrides, words):
    with pytest.raises(UsageError, match=words):
        ModelTokenizer(vocabulary("gpt-2"), overrides=overrides)


def test_a_summary_spells_the_added_tokens(tmp_path):
    source = saved(tmp_path / "a.jsonl", jsonl([TEXT]))
    summary = tokenmill("tokenize", source, "--model", vocabulary("llama-spm"), "--count", "--append-eos").stdout
    assert "BOS 1 '<s>' before each document, EOS 2 '</s>' after it" in summary
