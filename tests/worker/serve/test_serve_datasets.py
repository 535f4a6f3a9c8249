"""Datasets by their folders, over HTTP."""

import json
import os
import shutil
import socket
import threading
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
import pytest

from tests.support.datasets import begin, derive, jsonl, saved, sentences, tokenize
from tests.support.redis import eventually
from tests.support.serve import Server, refusal
from tokenmill import open_dataset, storage
from tokenmill.jobs import FilterSpec
from tokenmill.storage import s3
from tokenmill_worker.serve.datasets import listing
from tokenmill_worker.serve.datasets.listing import find_datasets

DATA = Path(__file__).parents[2] / "data"
RELEASED = sorted(str(path.parent.relative_to(DATA)) for path in DATA.glob("*/*/manifest.json"))
GETS = ("", "/documents/0", "/examples", "/removed", "/rejected")
POSTS = {"search": {"phrase": "a"}, "excerpts": {"documents": [0]}, "histograms": {}, "languages": {}}


def made(folder: Path | str, scratch: Path, texts: list[str] | None = None) -> None:
    tokenize(saved(scratch / "in.jsonl", jsonl(texts or sentences(20))), folder, keep=("id",), overwrite=True)


def every_request(server: Server, **fields: Any) -> list[httpx.Response]:
    steps = {"/examples": {"step": 0}}
    gets = [server.http.get(f"/api/dataset{path}", params=fields | steps.get(path, {})) for path in GETS]
    return gets + [server.http.post(f"/api/dataset/{path}", json=fields | more) for path, more in POSTS.items()]


def test_nothing_outside_the_roots_is_read(local_server: Server, tmp_path: Path) -> None:
    root = local_server.folder / "confined"
    made(outside := tmp_path / "outside", tmp_path, ["a secret", "a"])
    derive(FilterSpec, [outside], root / "inside", where="length > 1")
    (root / "link").symlink_to(outside)
    (root / "loop").symlink_to(root)
    climbing = os.path.relpath(outside, local_server.folder)
    for folder in (str(outside), climbing, "confined/link", "confined/link/../outside", f"file://{outside}", "a\0"):
        for response in every_request(local_server, folder=folder):
            assert "--root" in refusal(response, 403)
        refusal(local_server.http.get("/api/datasets", params={"under": folder}), 403)
    listed = local_server.get("/api/datasets", under="confined")
    assert ([each["folder"] for each in listed["datasets"]], listed["cut_short"]) == ([f"{root}/inside"], False)
    # Its manifest names an input outside, which it does not need.
    assert all(response.is_success for response in every_request(local_server, folder="confined/inside"))

    shutil.copytree(outside, root / "hollow", ignore=shutil.ignore_patterns("shards"))
    (root / "hollow/shards").symlink_to(outside / "shards")
    shutil.copytree(outside, root / "paged")
    manifest = json.loads((outside / "manifest.json").read_text())
    page = {"name": os.path.relpath(outside / "plan.json", root / "paged/pages"), "rows": 1, "xxh3": ""}
    (root / "paged/manifest.json").write_text(json.dumps(manifest | {"parts": {"pages": [page]}}))
    for folder in ("confined/hollow", "confined/paged"):
        responses = every_request(local_server, folder=folder)
        assert "lies outside" in refusal(responses[1], 422)
        assert not any("secret" in response.text for response in responses)


def test_a_listing_has_datasets_at_any_depth_and_nothing_else(
    out: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(listing, "MAX_SECONDS", 600)
    monkeypatch.setattr(s3, "_list_page", partial(s3._list_page, MaxKeys=2))
    made(f"{out}/a", tmp_path)
    derive(FilterSpec, [f"{out}/a"], f"{out}/a/deep/b", where="id < 5")
    made(f"{out}/.hidden/c", tmp_path)
    begin(str(tmp_path / "in.jsonl"), f"{out}/begun")
    storage.write(f"{out}/other/plan.json", b"[]")
    found = find_datasets([out, f"{out}/a", f"{out}/missing"])
    rows = [(each.folder.removeprefix(out), each.step, each.documents) for each in found.datasets]
    assert rows == [("/a", "tokenize", 20), ("/a/deep/b", "filter", 5), ("/begun", "tokenize", None)]
    assert (found.cut_short, found.problems) == (False, [])


def test_an_endless_folder_cuts_the_listing_short_and_hides_no_neighbour(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    made(tmp_path / "z/near", tmp_path)
    (tmp_path / "huge").mkdir()
    (tmp_path / os.fsdecode(b"\xff")).mkdir()
    read, list_folder = [0], storage.list_folder

    def endless():
        while True:
            read[0] += 1
            yield "file", False

    monkeypatch.setattr(storage, "list_folder", lambda name: endless() if name.endswith("huge") else list_folder(name))
    monkeypatch.setattr(listing, "MAX_SECONDS", 600)
    found = find_datasets([str(tmp_path)])
    assert found.cut_short and [each.folder for each in found.datasets] == [f"{tmp_path}/z/near"]
    assert read[0] <= listing.MAX_NAMES


def test_a_silent_bucket_is_named_and_not_waited_for(monkeypatch: pytest.MonkeyPatch) -> None:
    ended = threading.Event()
    monkeypatch.setattr(storage, "list_folder", lambda name: ended.wait() and iter(()))
    monkeypatch.setattr(listing, "SILENT_SECONDS", 0.01)
    try:
        assert find_datasets(["s3://silent"]).problems == ["s3://silent did not answer in 0.01 s."]
    finally:
        ended.set()


@pytest.mark.parametrize("name", RELEASED)
def test_every_released_dataset_opens(local_server: Server, name: str) -> None:
    dataset = open_dataset(shutil.copytree(DATA / name, local_server.folder / name))
    responses = dict(zip([*GETS, *POSTS], every_request(local_server, folder=name), strict=True))
    for path in () if dataset.has_text else ("search", "languages"):
        assert "Tokenize its files again" in refusal(responses.pop(path), 422)
    assert [response.text for response in responses.values() if not response.is_success] == []
    assert responses[""].json()["documents"] == len(dataset)
    assert dataset.readable_text(0).startswith(responses["excerpts"].json()["excerpts"][0]["after"].rstrip("…"))


def test_a_request_never_mixes_two_datasets_of_one_folder(local_server: Server, tmp_path: Path) -> None:
    made(local_server.folder / "replaced", tmp_path, ["a one"])
    plan = local_server.get("/api/dataset", folder="replaced")["plan"]
    assert local_server.post("/api/dataset/search", folder="replaced", plan=plan, phrase="a")["found"] == 1
    made(local_server.folder / "replaced", tmp_path, ["a two", "a three"])
    for response in every_request(local_server, folder="replaced", plan=plan):
        assert "overwritten" in refusal(response, 409)
    assert local_server.post("/api/dataset/search", folder="replaced", phrase="a")["found"] == 2
    for resume in (f'{plan} {{"next": 1}}', "", "x"):
        body = {"folder": "replaced", "phrase": "a", "resume": resume}
        assert "start again" in refusal(local_server.http.post("/api/dataset/search", json=body), 400)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "either"),
        ({"where": "size > 1"}, "no column"),
        ({"where": "length"}, "not true or false"),
        ({"where": "(SELECT true FROM read_text('in.jsonl'))"}, "subquery"),
        ({"where": "text::INT > 1"}, "failed on a document"),
        ({"phrase": "\ud800"}, "UTF-8"),
    ],
)
def test_a_wrong_search_is_explained(local_server: Server, tmp_path: Path, fields: dict, message: str) -> None:
    made(local_server.folder / "asked", tmp_path)
    response = local_server.http.post("/api/dataset/search", content=json.dumps({"folder": "asked", **fields}))
    assert message in refusal(response, 400)


def test_a_slow_search_holds_up_nothing_and_ends_with_its_client(local_server: Server, tmp_path: Path) -> None:
    made(local_server.folder / "slow", tmp_path)
    local_server.post("/api/dataset/search", folder="slow", phrase="a")
    children = psutil.Process(local_server.process.pid).children()
    before = [child.cpu_times().user for child in children]
    endless = "levenshtein(repeat(text, 100000), repeat('b', 1000000)) > 0"
    request = local_server.http.build_request("POST", "/api/dataset/search", json={"folder": "slow", "where": endless})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", local_server.port)) as client:
        client.sendall(f"POST /api/dataset/search HTTP/1.1\r\n{head}\r\n".encode() + request.content)
        pairs = list(zip(children, before, strict=True))
        [busy] = eventually(
            lambda: [child for child, used in pairs if child.cpu_times().user > used + 0.7], "its start"
        )
        assert local_server.post("/tokenize", content="Hello") == {"tokens": [9906]}
    # Well before the server's own timeout.
    eventually(lambda: not busy.is_running(), "its end", timeout=30)
