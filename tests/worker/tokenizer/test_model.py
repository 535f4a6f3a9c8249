"""Opening a model: odd files, the fingerprint, the cache and weights."""

import ctypes
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.texts import variant
from tokenmill import gguf
from tokenmill.gguf.writer import encode_header
from tokenmill_worker import llama
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer, model_cache
from tools.llama_source import vocabulary

SPM = str(vocabulary("llama-spm"))
HELLO = [1, 15043, 3186]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TOKENMILL_CACHE", str(folder))
    return folder


@pytest.fixture
def loads(monkeypatch):
    """Grows by one each time that llama.cpp loads a vocabulary."""
    calls, load = [], llama.Llama.from_header
    monkeypatch.setattr(llama.Llama, "from_header", lambda header: calls.append(1) or load(header))
    return calls


def hello(model, engine="native"):
    batch = TextBatch.of([b"Hello world"])
    return model.engine(engine).encode(batch, add_special=True, parse_special=False).ids.tolist()


def rewritten(path, name="llama-spm", changes=(), types=(), **options):
    metadata = gguf.read_metadata(vocabulary(name))
    path.write_bytes(encode_header(metadata.stored | dict(changes), metadata.types | dict(types), **options))
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "oddity",
    [
        {"byte_order": "big"},
        {"tensors": [gguf.Tensor("token_embd.weight", (4096, 32000), "F16", 0)]},
        {"changes": {"general.architecture": "novel"}},
        {"changes": {"general.architecture": "clip"}},
        {"changes": {"split.no": 0, "split.count": 3}, "types": {"split.no": "uint16", "split.count": "uint16"}},
        {"changes": {"tokenizer.ggml.extra": [[1], [2]]}, "types": {"tokenizer.ggml.extra": "array[array[int32]]"}},
        {"changes": {"tokenizer.chat_template": "{{ messages }}"}, "types": {"tokenizer.chat_template": "string"}},
    ],
    ids=["big-endian", "bare header", "unknown architecture", "clip", "one part", "nested array", "a template"],
)
def test_the_rest_of_the_file_changes_neither_ids_nor_fingerprint(tmp_path, monkeypatch, capfd, oddity):
    model = ModelTokenizer(rewritten(tmp_path / "model-00001-of-00003.gguf", **oddity))
    assert hello(model) == hello(model, "llama.cpp") == HELLO
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path))
    assert model.fingerprint == ModelTokenizer(SPM).fingerprint
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_whatever_changes_ids_changes_the_fingerprint(tmp_path):
    scores = gguf.read_metadata(SPM)["tokenizer.ggml.scores"]
    changes = ({}, {"add_space_prefix": False}, {"eos_token_id": 1}, {"scores": [*scores[:-1], 0.0]})
    paths = [variant("llama-spm", tmp_path, **keys) for keys in changes]
    paths += [variant("llama-spm", tmp_path, **{kind: ("<x>",)}) for kind in ("tokens", "controls")]
    # Only its name makes Phi-3 strip spaces.
    paths += [vocabulary("phi-3"), rewritten(tmp_path / "renamed.gguf", "phi-3", {"general.name": "other"})]
    assert len({ModelTokenizer(str(path)).fingerprint for path in paths}) == len(paths)


def test_a_fingerprint_is_a_stored_promise():
    assert ModelTokenizer(SPM).fingerprint == "bd5685a62c5832d918aa6f53996d273f"


def test_chat_templates_by_name(tmp_path):
    changes = {"tokenizer.chat_template": "a", "tokenizer.chat_template.rag": "b", "tokenizer.chat_templates": ["rag"]}
    gguf.write_vocabulary(gguf.read_metadata(SPM), tmp_path / "chat.gguf", changes=changes)
    model = ModelTokenizer(str(tmp_path / "chat.gguf"))
    assert model.chat_templates == {"default": "a", "rag": "b"}
    assert ModelTokenizer(SPM).chat_templates == {}


def test_a_model_seen_before_starts_without_llama_cpp(loads):
    first = ModelTokenizer(SPM)
    assert hello(first) == HELLO and len(loads) == 1
    second = ModelTokenizer(SPM)
    assert hello(second) == HELLO and second.vocabulary.decode(HELLO) == b"<s>Hello world" and len(loads) == 1
    assert (second.vocabulary, second.fingerprint) == (first.vocabulary, first.fingerprint)
    assert hello(second, "llama.cpp") == HELLO and len(loads) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"prefix\x91\x01", b"prefix\x91\x02"),
    ],
    ids=["empty", "cut short", "one byte"],
)
def test_a_damaged_cache_is_built_again(cache, loads, damage):
    hello(ModelTokenizer(SPM))
    for entry in (cache / "models").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert hello(ModelTokenizer(SPM)) == hello(ModelTokenizer(SPM)) == HELLO
    assert len(loads) == 2


def test_another_build_does_not_trust_the_cache(monkeypatch, loads):
    hello(ModelTokenizer(SPM))
    monkeypatch.setattr(model_cache, "_build", lambda: "another build")
    assert hello(ModelTokenizer(SPM)) == HELLO and len(loads) == 2


def test_a_cache_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE", os.path.join(os.devnull, "cache"))
    assert hello(ModelTokenizer(SPM)) == HELLO


def test_a_file_rewritten_in_place_is_another_model(tmp_path):
    path = tmp_path / "model.gguf"
    assert hello(ModelTokenizer(rewritten(path))) == HELLO
    before = path.stat()
    rewritten(path, changes={"tokenizer.ggml.bos_token_id": 2})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert hello(ModelTokenizer(str(path))) == [2, *HELLO[1:]]


@pytest.mark.parametrize(
    "change",
    [lambda path: os.truncate(path, 100), os.remove, lambda path: shutil.copyfile(vocabulary("gpt-2"), path)],
    ids=["truncated", "removed", "overwritten"],
)
def test_an_open_model_outlives_its_file(tmp_path, cache, change):
    path = shutil.copy(SPM, tmp_path)
    hello(ModelTokenizer(path))
    model = ModelTokenizer(path)
    change(path)
    shutil.rmtree(cache)
    assert hello(model) == hello(model, "llama.cpp") == HELLO
    assert model.metadata["tokenizer.ggml.tokens"][15043] == "▁Hello"


@pytest.mark.slow
def test_workers_that_start_at_once_agree_and_stay_light():
    script = """if True:
        import json, sys
        from tokenmill_worker.tokenizer import ModelTokenizer
        model = ModelTokenizer(sys.argv[1])
        print(json.dumps([model.fingerprint, model.engine().name, "llama_cpp" in sys.modules]))
    """
    workers = [subprocess.Popen([sys.executable, "-c", script, SPM], stdout=subprocess.PIPE) for _ in range(3)]
    answers = [json.loads(worker.communicate()[0]) for worker in workers]
    assert answers == [[ModelTokenizer(SPM).fingerprint, "native", False]] * 3


def test_our_parameters_are_laid_out_as_the_bindings():
    import llama_cpp

    def layout(structure):
        return ctypes.sizeof(structure), {name: getattr(structure, name).offset for name, _ in structure._fields_}

    assert layout(llama.library.ModelParams) == layout(llama_cpp.llama_model_params)
    assert llama.can_offload() == llama_cpp.llama_supports_gpu_offload()
