"""Remote headers, split models and Ollama's store."""

import json
import os
from pathlib import Path

import pytest

from tests.support.headers import EVERY_TYPE, TENSORS, header, save, save_split
from tests.support.http import Reply
from tokenmill import storage
from tokenmill.errors import GGUFError, ModelError
from tokenmill.gguf import locate, read_metadata
from tokenmill.gguf.folders import find_models
from tokenmill.gguf.summary import summarize
from tools.llama_source import vocabulary

VOCABULARY = {"general.architecture": ("string", "llama"), "tokenizer.ggml.model": ("string", "gpt2")}


@pytest.mark.slow
@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("size", [0, 2**21, 2**22 - 100, None], ids=["tiny", "past 2 MiB", "under 4 MiB", "llama-bpe"])
def test_a_remote_read_transfers_at_most_twice_the_header_and_1_mb(web, ranges, size):
    data = vocabulary("llama-bpe").read_bytes() if size is None else header({"text": ("string", "x" * size)})
    path = web.folder / "model.gguf"
    path.write_bytes(data)
    os.truncate(path, 40 * 10**9)
    web.ranges = ranges
    assert read_metadata(f"{web.url}/model.gguf").to_json() == read_metadata(path).to_json()
    assert len(data) <= web.sent <= 2 * len(data) + 10**6
    assert len(web.requests) <= 8


def test_a_header_on_the_hub(hub):
    data = header(EVERY_TYPE, tensors=TENSORS)
    hub.commit("owner/repo", {"q4/model.gguf": data + bytes(5_000_000), "README.md": b""})
    assert read_metadata("hf://owner/repo/q4/model.gguf").tensors == TENSORS
    assert hub.downloads.sent < 200_000
    assert [model.name for model in find_models("hf://owner/repo")] == ["q4/model.gguf"]


def test_a_split_model_on_s3(bucket, tmp_path):
    for path in save_split(tmp_path, EVERY_TYPE):
        storage.write(f"{bucket}/models/{path.name}", path.read_bytes())
    metadata = read_metadata(f"{bucket}/models/big-00003-of-00003.gguf")
    assert (metadata["u64"], len(metadata.tensors)) == (2**64 - 1, 3)
    assert [model.name for model in find_models(bucket)] == ["models/big-00001-of-00003.gguf"]


def test_a_remote_header_is_cached_until_the_file_changes(web):
    path = save(web.folder / "model.gguf", VOCABULARY, tensors=TENSORS, byte_order="big", version=2)
    original = path.read_bytes()
    os.truncate(path, 10**9)
    url = f"{web.url}/model.gguf"
    assert Path(locate(url)).read_bytes() == original
    web.sent = 0
    assert Path(locate(url)).read_bytes() == original
    assert web.sent <= 1

    save(path, VOCABULARY | {"general.name": ("string", "new")})
    assert read_metadata(locate(url))["general.name"] == "new"


def test_a_sign_in_page_is_named_and_no_secret_is_shown(web):
    (web.folder / "model.gguf").write_text("<html><body>Sign in</body></html>")
    with pytest.raises(GGUFError, match="HTML") as caught:
        locate(f"{web.url}/model.gguf?token=secret")
    assert "secret" not in str(caught.value)


def test_parts_that_the_server_refuses_count_as_missing(web):
    save_split(web.folder, VOCABULARY)
    answer = web.answer
    web.answer = lambda request: Reply(403) if "00003-of" in request.path else answer(request)
    assert [tensor.part for tensor in read_metadata(f"{web.url}/big-00001-of-00003.gguf?download=1").tensors] == [1, 2]


@pytest.mark.parametrize("index", range(3))
def test_any_part_gives_the_whole_model(tmp_path, index):
    parts = save_split(tmp_path, VOCABULARY)
    metadata = read_metadata(parts[index])
    assert (metadata["general.architecture"], metadata["split.no"]) == ("llama", index)
    assert [(tensor.name, tensor.part) for tensor in metadata.tensors] == [(f"blk.{n}.weight", n + 1) for n in range(3)]
    assert (summarize(metadata)["parameters"], summarize(metadata)["size"]) == (960, 1020)
    assert locate(parts[index]) == str(parts[0])


def test_a_part_alone_is_read_but_gives_no_totals_and_no_vocabulary(tmp_path):
    parts = save_split(tmp_path, VOCABULARY)
    parts[0].unlink()
    parts[2].unlink()
    metadata = read_metadata(parts[1])
    assert (metadata["split.no"], len(metadata.tensors), summarize(metadata)["parameters"]) == (1, 1, None)
    with pytest.raises(ModelError, match=r"big-00001-of-00003\.gguf is missing"):
        locate(parts[1])


def test_whole_models_that_are_only_named_like_parts_stay_apart(tmp_path):
    save(tmp_path / "m-00001-of-00002.gguf", VOCABULARY, tensors=TENSORS)
    second = save(tmp_path / "m-00002-of-00002.gguf", VOCABULARY)
    assert (read_metadata(second).tensors, locate(second)) == ((), str(second))


@pytest.fixture
def pull(tmp_path, monkeypatch):
    """Puts a model into an Ollama store, as `ollama pull` lays it out."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))

    def pull(manifest, digest, media_type="application/vnd.ollama.image.model"):
        save(tmp_path / "blobs" / f"sha256-{digest}", {"general.name": ("string", manifest)})
        layers = [
            {"mediaType": "application/vnd.ollama.image.template", "digest": f"sha256:{'f' * 64}"},
            {"mediaType": media_type, "digest": f"sha256:{digest}"},
        ]
        storage.write(str(tmp_path / "manifests" / manifest), json.dumps({"layers": layers}).encode())

    return pull


def test_ollama_names(pull):
    manifests = {
        "ollama://llama3.2": "registry.ollama.ai/library/llama3.2/latest",
        "ollama://Llama3.2:1b-Q8_0": "registry.ollama.ai/library/llama3.2/1b-q8_0",
        "ollama://someone/tuned": "registry.ollama.ai/someone/tuned/latest",
        "ollama://hf.co/owner/repo:Q4_K_M": "hf.co/owner/repo/Q4_K_M",
    }
    for number, manifest in enumerate(manifests.values()):
        pull(manifest, f"{number:064x}")
    assert {name: read_metadata(name)["general.name"] for name in manifests} == manifests
    with pytest.raises(ModelError, match=r"it has .*llama3\.2:latest.*ollama pull qwen3"):
        locate("ollama://qwen3")


def test_an_ollama_manifest_without_a_gguf(pull, tmp_path):
    pull("registry.ollama.ai/library/cloud/latest", "a" * 64, media_type="application/vnd.ollama.image.tensor")
    pull("registry.ollama.ai/library/odd/latest", "../other")
    for name in ("cloud", "odd"):
        with pytest.raises(ModelError, match="has no GGUF file"):
            locate(f"ollama://{name}")
    (tmp_path / "manifests/registry.ollama.ai/library/odd/latest").write_text("{")
    with pytest.raises(ModelError, match="not an Ollama manifest"):
        locate("ollama://odd")
