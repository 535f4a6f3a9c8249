"""A Hugging Face tokenizer as `--model`: from a folder, a file, a server and the Hub, locally and on a fleet."""

import json
import os
from pathlib import Path

import pytest

from tests.support.cli import tokenmill
from tests.support.fleet import Daemon
from tests.support.http import Hub, WebServer
from tests.support.huggingface import TEMPLATE, Oracle, build
from tests.support.redis import RedisServer
from tests.support.serve import Server, refusal
from tokenmill import Client, open_dataset, storage
from tokenmill.errors import ModelError, StorageError, UsageError
from tokenmill.models import model_location
from tokenmill_worker.tokenizer import ModelTokenizer

TEXTS = ["Hello world", "cafe\u0301 is not in NFC", "It's <|im_end|> 12345"]
CHAT = [{"role": "user", "content": "Cafe\u0301?"}, {"role": "assistant", "content": "Oui."}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build("qwen", tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="module")
def expected(folder: Path) -> list[list[int]]:
    return [encoding.ids for encoding in map(Oracle(folder).encode, TEXTS)]


@pytest.fixture
def corpus(tmp_path: Path) -> Path:
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return tmp_path / "a.jsonl"


def files_of(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def documents(out: Path) -> list[list[int]]:
    return [document.tolist() for document in open_dataset(out)]


def test_what_a_name_means(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    for name in ("owner/name", "owner/Llama-3.2-1B@v1.0", "owner/name@refs/pr/1"):
        assert model_location(name) == f"hf://{name}"
    for name in ("here/name", "owner/name.gguf", "owner/tokenizer.json", "./owner/name", "a/b/c", "name", Path("a/b")):
        assert model_location(name) == os.path.abspath(name)


@pytest.mark.slow
def test_a_dataset_from_the_hub(hub: Hub, folder: Path, expected: list, corpus: Path, tmp_path: Path) -> None:
    commit = hub.commit("owner/name", {**files_of(folder), "model.safetensors": b"weights"})
    run = tokenmill("tokenize", corpus, "--model", "owner/name", "--out", "out", "--audit", 1, cwd=tmp_path)
    assert documents(tmp_path / "out") == expected and "native; tokenizers audited 3" in run.stdout + run.stderr
    assert json.loads((tmp_path / "out/plan.json").read_text())["hub"] == f"hf://owner/name@{commit}"
    assert {storage.name(request.path) for request in hub.downloads.requests} == set(files_of(folder))

    hub.requests.clear()
    offline = {"HF_HUB_OFFLINE": "1"}
    run = tokenmill("encode", TEXTS[0], "--model", "owner/name", "--json", cwd=tmp_path, env=offline)
    assert str(expected[0]).replace(" ", "") in run.stdout.replace(" ", "") and not hub.requests
    run = tokenmill("encode", "a", "--model", "owner/other", code=1, cwd=tmp_path, env=offline)
    assert "not in the cache" in run.stderr


def test_every_place_gives_one_tokenizer(hub: Hub, web: WebServer, bucket: str, folder: Path) -> None:
    first = hub.commit("owner/name", {f"inner/{name}": data for name, data in files_of(folder).items()})
    hub.commit("owner/name", {"README.md": b"moved on"})
    for name, data in files_of(folder).items():
        storage.write(f"{bucket}/model/{name}", data)
        (web.folder / name).write_bytes(data)
    pinned, local = f"hf://owner/name@{first}/inner", ModelTokenizer(folder)
    places = (
        folder / "tokenizer.json",
        f"{bucket}/model",
        f"{web.url}/tokenizer.json",
        pinned,
        f"{pinned}/tokenizer.json",
    )
    for tokenizer in map(ModelTokenizer, places):
        assert (tokenizer.fingerprint, tokenizer.chat_templates) == (local.fingerprint, {"default": TEMPLATE})
    assert local.metadata["tokenizer.ggml.tokens"][local.vocabulary.eos] == "</s>"


@pytest.mark.slow
def test_mistakes_say_what_to_do(hub: Hub, folder: Path, tmp_path: Path) -> None:
    hub.commit("owner/slow", {"tokenizer.model": b"", "tokenizer_config.json": b"{}"})
    hub.commit("owner/gguf", {"model.gguf": b""})
    form = json.loads((folder / "tokenizer.json").read_text())
    contents = {
        "lfs.json": "version https://git-lfs.github.com/spec/v1\n",
        "config.json": "{}",
        "dropout.json": json.dumps(form | {"model": form["model"] | {"dropout": 0.1}}),
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    for model, message in {
        "hf://owner/slow": r"has no tokenizer.json.*from_pretrained\('owner/slow'\).save_pretrained",
        "hf://owner/gguf": "If the model is a GGUF, name that file",
        "hf://owner/none": "does not exist.*Check its name",
        tmp_path: "has no tokenizer.json",
        tmp_path / "lfs.json": "git lfs pull",
        tmp_path / "config.json": "is not a tokenizer",
        tmp_path / "dropout.json": "ids are random",
    }.items():
        with pytest.raises(ModelError, match=message):
            ModelTokenizer(model)
    with pytest.raises(UsageError, match="Choose auto, native or tokenizers"):
        ModelTokenizer(folder).encode("a", engine="llama.cpp")
    assert "is no GGUF" in tokenmill("vocab", folder, "--out", tmp_path / "a.gguf", code=2).stderr
    hub.token = "hf_dummy"
    with pytest.raises(StorageError, match="set HF_TOKEN"):
        ModelTokenizer("hf://owner/private")


def test_settings_beside_the_file(folder: Path, tmp_path: Path) -> None:
    (tmp_path / "tokenizer.json").write_bytes(b"\xef\xbb\xbf" + (folder / "tokenizer.json").read_bytes())
    assert ModelTokenizer(tmp_path).vocabulary.eos is None
    (tmp_path / "config.json").write_text('{"eos_token_id": [7, 9], "limit": Infinity}')
    assert ModelTokenizer(tmp_path).vocabulary.eos == 7
    listed = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": listed}))
    tokenizer = ModelTokenizer(tmp_path)
    assert tokenizer.decode([tokenizer.vocabulary.eos]) == "<|im_end|>" and tokenizer.vocabulary.is_end_of_generation(9)
    assert tokenizer.chat_templates == {"default": "A", "tool_use": "B"}
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("D")
    (tmp_path / "chat_template.jinja").write_bytes(b"C\r\n")
    assert ModelTokenizer(tmp_path).chat_templates == {"default": "C\n", "tool_use": "D"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen", "llama2", "unknown-split"])
def test_chats_get_one_mask_from_either_engine(name: str, tmp_path: Path) -> None:
    model = build(name, tmp_path / "model")
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": CHAT}))
    with Client(workers=1) as client:
        for engine in ("auto", "tokenizers"):
            out = tmp_path / engine
            client.tokenize_dataset([tmp_path / "a.jsonl"], model=model, out=out, chat=True, engine=engine).result()
            dataset = open_dataset(out)
            learnt = ModelTokenizer(model).decode(dataset[0][dataset.mask(0).astype(bool)].tolist())
            text = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in CHAT)
            whole = Oracle(model).encode(text, add_special=False, parse_special=True).ids
            assert (dataset[0].tolist()[-len(whole) :], learnt) == (whole, "Oui.<|im_end|>")


def test_the_summary_says_when_the_library_did_it_all(corpus: Path, tmp_path: Path) -> None:
    model = build("unknown-split", tmp_path / "model")
    run = tokenmill("tokenize", corpus, "--model", model, "--out", tmp_path / "out")
    assert "tokenizers (fell back: the core does not have this file's split pattern)" in run.stdout + run.stderr


def test_a_client_sees_a_file_that_was_saved_again(tmp_path: Path) -> None:
    with Client(workers=1) as client:
        for name in ("qwen", "llama2"):
            model = build(name, tmp_path)
            assert client.tokenize(TEXTS[:1], model=model).result().ids(0) == Oracle(model).encode(TEXTS[0]).ids


def test_a_fleet_and_its_server(hub: Hub, folder: Path, expected: list, corpus: Path, tmp_path: Path) -> None:
    """The operator's model is fetched. No request makes them ask the Hub, which is not among their roots."""
    commit = hub.commit("owner/name", files_of(folder))
    with (
        RedisServer(tmp_path) as redis,
        Daemon(redis.url, {"small": "owner/name"}, root=tmp_path),
        Client(redis.url) as client,
        Server("--redis", redis.url, cwd=tmp_path) as server,
    ):
        manifest = client.tokenize_dataset([corpus], model="small", out=tmp_path / "out").result()
        assert documents(tmp_path / "out") == expected
        assert manifest["vocabulary"]["hub"] == f"hf://owner/name@{commit}"
        assert server.post("/tokenize", content=TEXTS[1])["tokens"] == expected[1]
        hub.requests.clear()
        for model in ("owner/name", "hf://owner/name"):
            assert "known: small" in refusal(server.http.post("/tokenize", json={"content": "a", "model": model}), 404)
        with pytest.raises(StorageError, match="outside this daemon's roots"):
            client.metadata("hf://owner/name/tokenizer.json").result()
        assert not hub.requests


def test_a_local_server(hub: Hub, folder: Path, expected: list, tmp_path: Path) -> None:
    hub.commit("owner/name", files_of(folder))
    with Server("--model", "owner/name", cwd=tmp_path) as server:
        assert server.post("/tokenize", content=TEXTS[1])["tokens"] == expected[1]
