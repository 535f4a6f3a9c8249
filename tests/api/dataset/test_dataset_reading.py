"""`open_dataset` and `verify`."""

import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests import ROOT
from tests.support.chats import CHATML
from tests.support.datasets import chat_row, contents, documents, jsonl, saved, sentences, tokenize
from tests.support.reference import reference
from tokenmill import open_dataset
from tokenmill.dataset.parts import OPEN_PARTS
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import DatasetError

# Written by the first release. Never regenerate these: users have datasets like them.
FORMAT_1 = ROOT / "tests/data/format-1"
TEXTS = sentences(100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory) -> Path:
    base = tmp_path_factory.mktemp("reading")
    tokenize(saved(base / "a.jsonl", jsonl(TEXTS)), base / "out", shard_size=100)
    (base / "a.jsonl").unlink()
    return (base / "out").rename(base / "moved é")


@pytest.fixture
def copy(tmp_path) -> Path:
    return shutil.copytree(FORMAT_1 / "text", tmp_path / "copy")


def test_format_1_always_opens():
    text, chats = open_dataset(FORMAT_1 / "text"), open_dataset(FORMAT_1 / "chats")
    # The model has a token for each byte, after three special ones.
    assert documents(FORMAT_1 / "text") == [
        [1, *(byte + 3 for byte in word), 2] for word in (b"one", b"", b"four", b"five")
    ]
    assert [text.source(i) for i in range(4)] == [("/tmp/example/a.jsonl", line) for line in (1, 3, 5, 6)]
    assert [text.kept(i)["id"] for i in range(4)] == [1, 2, 4, 5]
    assert (text.mask(0), text[0].dtype, text.manifest["rejected"]) == (None, np.uint16, 1)
    assert b"".join(chats.pieces(0)) == b"<s>u:Hi</s>a:Yo</s>"
    assert chats.mask(0).tolist() == [0] * 8 + [1] * 3
    assert not [*find_faults(text), *find_faults(chats)]


def test_a_moved_dataset_is_a_sequence(folder):
    dataset, expected = open_dataset(folder), reference("gpt-2").many(TEXTS)
    assert [dataset[i].tolist() for i in np.arange(len(dataset))] == expected
    assert [ids.tolist() for ids in [dataset[-1], *dataset[3:9:2]]] == [expected[-1], *expected[3:9:2]]
    for index in (100, -101):
        with pytest.raises(IndexError):
            dataset[index]
    dataset[0][0] += 1
    assert dataset[0].tolist() == expected[0]


def test_documents_that_are_kept_hold_no_file_open(folder):
    dataset, process = open_dataset(folder), psutil.Process()
    before = process.num_fds()
    kept = [dataset[i] for i in range(len(dataset))] + list(dataset)
    assert len(kept) > len(dataset.parts) > 2 * OPEN_PARTS
    assert process.num_fds() <= before + 2 * OPEN_PARTS


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_other_processes_can_read_an_open_dataset(folder, method):
    dataset = open_dataset(folder)
    expected = dataset[50].tolist()
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(dataset.__getitem__, 50).result().tolist() == expected


def test_s3_gives_what_a_disk_gives(tmp_path, bucket):
    path = saved(tmp_path / "a.jsonl", jsonl({"id": text, **chat_row(text, "Yes")} for text in TEXTS[:6]))
    found = []
    for out in (tmp_path / "out", f"{bucket}/out"):
        tokenize(path, out, "qwen2", chat=True, chat_template=CHATML, keep=("id",), shard_size=700)
        each = open_dataset(out)
        found.append([(each[i].tolist(), each.mask(i).tolist(), each.source(i), each.kept(i)) for i in range(6)])
    assert found[0] == found[1]
    assert contents(tmp_path / "out", ".npy") == contents(f"{bucket}/out", ".npy")


def test_no_secret_of_an_input_is_stored(tmp_path, web):
    saved(web.folder / "a.jsonl", jsonl([*TEXTS, {}]))
    url = web.url.replace("://", "://ada:hunter2@") + "/a.jsonl?signature=opensesame"
    listing = saved(tmp_path / "list", url.encode())
    tokenize([], tmp_path / "out", files_from=listing, shard_size=5000, max_rejects=1)
    assert open_dataset(tmp_path / "out").source(99) == (f"{web.url}/a.jsonl", 100)
    assert all("opensesame" in str(request) for request in web.requests)
    stored = b"".join(contents(tmp_path / "out").values())
    assert b"hunter2" not in stored and b"opensesame" not in stored


def test_verify_finds_any_changed_byte_of_the_data(copy):
    paths = [path for path in (*copy.glob("shards/*"), copy / "rejected.jsonl") if path.suffix != ".json"]
    assert len(paths) > 8
    for path in paths:
        data = path.read_bytes()
        for place in (0, 30, len(data) - 1):
            path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
            assert [location for location, _ in find_faults(open_dataset(copy))] == [str(path)]
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"), [(Path.unlink, "is missing"), (lambda path: path.write_bytes(b"1"), "has 1 bytes")]
)
def test_a_half_copied_dataset_is_never_read_short(copy, damage, message):
    damage(max(copy.glob("shards/*.tokens.npy")))
    with pytest.raises(DatasetError, match=rf"tokens\.npy {message}"):
        documents(copy)


def test_a_damaged_page_is_named(copy):
    max(copy.glob("pages/*-parts-*")).write_text("[]")
    with pytest.raises(DatasetError, match=r"-parts-\d+\.json is damaged"):
        open_dataset(copy)


def test_a_newer_format_asks_for_an_upgrade_and_new_keys_do_not(copy):
    plan = json.loads((copy / "plan.json").read_text())
    (copy / "plan.json").write_text(json.dumps(plan | {"new": 1}))
    assert len(open_dataset(copy)) == 4
    (copy / "plan.json").write_text(json.dumps(plan | {"format": 2}))
    with pytest.raises(DatasetError, match=r"format 2.*Upgrade"):
        open_dataset(copy)
