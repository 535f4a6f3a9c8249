"""Stops, repeats, rival runs and changed inputs, on disk and on S3."""

import errno
import gzip
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from msgspec import structs

from tests.support.chats import CHATML
from tests.support.datasets import (
    Steps,
    Stopped,
    begin,
    chat_row,
    contents,
    documents,
    jsonl,
    saved,
    sentences,
    tokenize,
)
from tests.support.reference import reference, shipped_model
from tokenmill import layout, open_dataset, storage
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import AuditError, DatasetError, IncompatibleWorkerError, InputError, StorageError, TransientError
from tokenmill.jobs import new_run
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines.native import NativeEngine

TEXTS = sentences(120)
SMALL = {"shard_size": 5000}


@pytest.fixture
def corpus(tmp_path: Path) -> str:
    return saved(tmp_path / "corpus.jsonl", jsonl(TEXTS))


def assert_sound(out, **options):
    assert documents(out) == reference("gpt-2").many(TEXTS, **options)
    assert not list(find_faults(open_dataset(out)))


def before_writing(monkeypatch, suffix, action):
    """Run `action` once, when a file with this suffix is next about to be written: a worker frozen at its worst."""
    write = storage.write

    def interrupted(location, *arguments, **options):
        if location.endswith(suffix):
            monkeypatch.setattr(storage, "write", write)
            action()
        return write(location, *arguments, **options)

    monkeypatch.setattr(storage, "write", interrupted)


def stop():
    raise Stopped


def test_a_resume_does_only_what_is_missing(corpus, out):
    first = begin(corpus, out, **SMALL)
    counts = first.shard(0) + first.shard(2)
    with pytest.raises(DatasetError, match="unfinished"):
        open_dataset(out)
    second = begin(corpus, out, engine="llama.cpp", audit=1, max_rejects=5, **SMALL)
    assert (second.work.done, second.work.totals) == ([0, 2], counts)
    assert second.complete()["engine"] == "mixed"
    assert_sound(out)


def test_a_finished_dataset_is_left_as_it_is(corpus, out):
    tokenize(corpus, out, **SMALL)
    before = list(storage.walk(out))
    tokenize(corpus, out, **SMALL)
    assert list(storage.walk(out)) == before


def test_a_part_without_its_marker_is_not_done(corpus, out, monkeypatch):
    job = begin(corpus, out, **SMALL)
    before_writing(monkeypatch, "-000.json", stop)
    with pytest.raises(Stopped):
        job.shard(0)
    assert contents(out, layout.TOKENS)
    assert begin(corpus, out, **SMALL).work.done == []
    with pytest.raises(DatasetError, match="lacks the parts"):
        job.finish()


@pytest.mark.parametrize("suffix", [layout.TOKENS, "-000.json", ".pieces"])
@pytest.mark.parametrize("damage", [storage.remove, lambda location: storage.write(location, b"{")])
def test_a_lost_or_cut_file_is_found_and_written_again(corpus, tmp_path, suffix, damage):
    out = str(tmp_path / "out")
    tokenize(corpus, out, **SMALL)
    location = f"{out}/{max(contents(out, suffix))}"
    damage(location)
    assert [found for found, _ in find_faults(open_dataset(out))] == [location]
    tokenize(corpus, out, **SMALL)
    assert_sound(out)


def test_a_compressed_file_resumes_after_its_last_part(tmp_path, out):
    path = saved(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(TEXTS)))
    tokenize(path, tmp_path / "undisturbed", shard_size=1500)

    def stop_halfway(counts):
        if counts.documents > 60:
            raise Stopped

    with pytest.raises(Stopped):
        begin(path, out, shard_size=1500).shard(0, stop_halfway)
    written = set(storage.walk(f"{out}/shards"))
    assert 2 < len(contents(out, layout.TOKENS)) < len(contents(tmp_path / "undisturbed", layout.TOKENS))
    job = begin(path, out, shard_size=1500, engine="llama.cpp")
    assert job.shard(0).documents == 120
    assert job.finish()["engine"] == "mixed"
    assert written < set(storage.walk(f"{out}/shards"))
    assert contents(out, ".npy") == contents(tmp_path / "undisturbed", ".npy")
    assert open_dataset(out).source(119) == (path, 120)


def test_a_task_may_run_twice_at_once(corpus, out):
    job = begin(corpus, out, **SMALL)
    twins = []
    counts = job.shard(1, lambda counts: counts.documents and not twins and twins.append(job.complete()))
    assert counts == job.shard(1)
    assert job.finish() == twins[0]
    assert_sound(out)


def test_two_runs_of_one_command_share_a_folder(corpus, out):
    models = [ModelTokenizer(shipped_model("gpt-2").location) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda model: tokenize(corpus, out, model, audit=0, **SMALL), models)
    assert first["parts"] == second["parts"]
    assert_sound(out)


def test_of_two_plans_that_race_for_a_folder_one_is_refused(corpus, out, monkeypatch):
    before_writing(monkeypatch, layout.PLAN, lambda: tokenize(corpus, out))
    with pytest.raises(DatasetError, match=r"another plan: append_eos"):
        begin(corpus, out, append_eos=True)
    assert_sound(out)


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"model": "llama-spm"}, "fingerprint"),
        ({"shard_size": 999}, "shard_size was 64000000 and is 999"),
        ({"add_special": False}, "add_special=False differs"),
        ({"keep": ("id",)}, r"keep was \[\] and is \['id'\]"),
    ],
)
def test_another_plan_is_refused_with_the_difference(corpus, tmp_path, options, difference):
    tokenize(corpus, tmp_path / "out")
    before = contents(tmp_path / "out")
    with pytest.raises(DatasetError, match=f"{difference}.*overwrite=True"):
        begin(corpus, tmp_path / "out", **options)
    assert contents(tmp_path / "out") == before


def test_inputs_that_differ_on_a_resume_are_named(tmp_path):
    a, b, c = (saved(tmp_path / f"{name}.txt", b"text") for name in "abc")
    begin([a, c], tmp_path / "out")
    for inputs, message in (([a, b, c], "b.txt is a new"), ([c], "a.txt is no longer"), ([c, a], "another place")):
        with pytest.raises(DatasetError, match=message):
            begin(inputs, tmp_path / "out")
    os.utime(c, ns=(1, 1))
    with pytest.raises(DatasetError, match=r"c\.txt has changed"):
        begin([a, c], tmp_path / "out")


def test_an_input_that_changes_after_planning_is_named(out):
    path = f"{out}-input/a.jsonl"
    storage.write(path, jsonl(TEXTS))
    job = begin(path, out, **SMALL)
    storage.write(path, jsonl(TEXTS).replace(b"mill", b"hill"))
    with pytest.raises(InputError, match=r"a\.jsonl changed"):
        job.shard(1)
    assert not contents(out, layout.TOKENS)


def test_overwrite_removes_our_files_and_no_others(corpus, out):
    tokenize(corpus, out, shard_size=2000, keep=("id",))
    theirs = {"notes.txt": b"1", "shards/mine.tokens.npy": b"2", "pages/1.json": b"3"}
    for name, data in theirs.items():
        storage.write(f"{out}/{name}", data)
    plan = tokenize(corpus, out, overwrite=True)["plan"]
    others = {name: data for name, data in contents(out).items() if plan not in name}
    assert others.keys() == {*theirs, layout.PLAN, layout.MANIFEST}
    assert theirs.items() <= others.items()
    assert_sound(out)


def test_overwrite_starts_again_but_only_once_for_a_job(corpus, out):
    tokenize(corpus, out, **SMALL)
    job = begin(corpus, out, overwrite=True, **SMALL)
    assert job.work.done == []
    job.shard(0)
    assert job.begin().work.done == [0]


def test_a_retry_with_overwrite_spares_what_a_later_job_stored(corpus, out):
    stopped = begin(corpus, out, overwrite=True, append_eos=True)
    same = Steps(structs.replace(stopped.spec, append_eos=False, run=new_run()), stopped.model)
    tokenize(corpus, out, overwrite=True)
    before = list(storage.walk(out))
    with pytest.raises(DatasetError, match="submitted after this one"):
        stopped.begin()
    same.begin().complete()
    assert list(storage.walk(out)) == before


def test_a_dataset_that_a_later_job_resumed_is_that_jobs(corpus, tmp_path):
    first = begin(corpus, tmp_path)
    failed = Steps(structs.replace(first.spec, append_eos=True, overwrite=True, run=new_run()), first.model)
    tokenize(corpus, tmp_path)
    with pytest.raises(DatasetError, match="submitted after this one"):
        failed.begin()
    assert_sound(tmp_path)


def test_files_that_no_record_names_stay(corpus, tmp_path):
    tokenize(corpus, tmp_path / "other", append_eos=True)
    theirs = {f"shards/{name}": data for name, data in contents(tmp_path / "other/shards").items()}
    for name, data in theirs.items():
        saved(tmp_path / "out" / name, data)
    tokenize(corpus, tmp_path / "out")
    tokenize(corpus, tmp_path / "out", overwrite=True, **SMALL)
    saved(tmp_path / "out/rejected.jsonl", b"mine")
    with pytest.raises(DatasetError, match=r"rejected\.jsonl.*Move it away"):
        tokenize(corpus, tmp_path / "out", overwrite=True)
    assert (theirs | {"rejected.jsonl": b"mine"}).items() <= contents(tmp_path / "out").items()


@pytest.mark.parametrize("max_rejects", [0, 5, 1000])
def test_a_job_whose_records_are_all_rejected_fails_and_can_be_mended(corpus, tmp_path, max_rejects):
    with pytest.raises(InputError, match="text_field") as failure:
        tokenize(corpus, tmp_path / "out", text_field="content", max_rejects=max_rejects, **SMALL)
    assert "max_rejects" not in str(failure.value)
    with pytest.raises(DatasetError, match="unfinished"):
        open_dataset(tmp_path / "out")
    tokenize(corpus, tmp_path / "out")
    assert_sound(tmp_path / "out")


@pytest.mark.parametrize(("before", "bad", "advised"), [(0, 1, True), (1, 50, True), (0, 50, False)])
def test_leaving_records_out_is_advised_unless_the_first_all_fail_alike(tmp_path, before, bad, advised):
    path = saved(tmp_path / "a.jsonl", jsonl([*["a"] * before, *[{"body": "b"}] * bad, "c"]))
    with pytest.raises(InputError) as failure:
        tokenize(path, tmp_path / "out")
    assert ("max_rejects" in str(failure.value)) == advised


def test_a_run_that_stored_nothing_can_be_mended_without_overwrite(corpus, out):
    with pytest.raises(InputError, match="text_field"):
        tokenize(corpus, out, text_field="content")
    plan = tokenize(corpus, out)["plan"]
    assert all(plan in name for name in contents(f"{out}/shards"))
    assert_sound(out)


def test_a_failed_run_that_stored_a_part_or_runs_again_is_not_replaced(tmp_path):
    path = saved(tmp_path / "a.jsonl", jsonl([*TEXTS, {}]))
    for stored in ([], [0]):
        job = begin(path, tmp_path / "out", **SMALL)
        for index in stored:
            job.shard(index)
        with pytest.raises(InputError):
            job.shard(job.work.tasks - 1)
        if not stored:
            job.begin()
        with pytest.raises(DatasetError, match="another plan"):
            begin(path, tmp_path / "out")


def test_a_mistake_with_overwrite_loses_nothing(corpus, tmp_path):
    tokenize(corpus, tmp_path / "out")
    with pytest.raises(InputError):
        begin(f"{tmp_path}/*.jsnol", tmp_path / "out", overwrite=True)
    assert_sound(tmp_path / "out")


@pytest.mark.parametrize("name", [layout.PLAN, layout.MANIFEST, layout.REJECTED])
def test_somebody_elses_file_with_our_name_is_never_replaced(corpus, tmp_path, name):
    saved(tmp_path / "out" / name, b'{"mine": true}')
    with pytest.raises(DatasetError, match=f"{name}.*Move it away"):
        begin(corpus, tmp_path / "out", overwrite=True)
    assert contents(tmp_path / "out") == {name: b'{"mine": true}'}


def test_a_folder_in_the_plans_place_is_named(corpus, tmp_path):
    (tmp_path / "out" / layout.PLAN).mkdir(parents=True)
    with pytest.raises(DatasetError, match=r"plan\.json.*Move it away"):
        begin(corpus, tmp_path / "out")


@pytest.mark.parametrize("frozen_at", ["-000.json", layout.MANIFEST])
def test_a_late_worker_cannot_touch_the_plan_that_overwrote_its_own(corpus, out, monkeypatch, frozen_at):
    late = begin(corpus, out, append_eos=True, **SMALL)
    after = {}

    def overwrite():
        tokenize(corpus, out, overwrite=True, **SMALL)
        after.update(contents(out))

    before_writing(monkeypatch, frozen_at, overwrite)
    for step in (late.complete, lambda: late.shard(0), late.finish):
        with pytest.raises(DatasetError, match="overwritten"):
            step()
    assert contents(out) == after
    assert_sound(out)


def test_a_late_manifest_does_not_finish_a_newer_plan(corpus, out, monkeypatch):
    late = begin(corpus, out, append_eos=True)
    newer = []
    before_writing(monkeypatch, layout.MANIFEST, lambda: newer.append(begin(corpus, out, overwrite=True)))
    with pytest.raises(DatasetError, match="overwritten"):
        late.complete()
    with pytest.raises(DatasetError, match="unfinished"):
        open_dataset(out)
    newer[0].complete()
    assert_sound(out)


def test_a_worker_with_another_model_or_release_hands_the_shard_back(corpus, tmp_path, monkeypatch):
    job = begin(corpus, tmp_path / "out")
    job.model = shipped_model("llama-spm")
    with pytest.raises(IncompatibleWorkerError, match="fingerprint"):
        job.shard(0)
    job.model = shipped_model("gpt-2")
    monkeypatch.setattr("tokenmill_worker.steps.tokenize.shard.OUTPUT_VERSION", 99)
    with pytest.raises(IncompatibleWorkerError, match="output version"):
        job.shard(0)
    assert not contents(tmp_path / "out", layout.TOKENS)


@pytest.mark.parametrize("syncs", range(0, 24, 3))
def test_a_full_disk_leaves_the_job_resumable(corpus, tmp_path, monkeypatch, syncs):
    left = iter(range(syncs))

    def sync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shipped_model("gpt-2").engine()
    with monkeypatch.context() as patch, pytest.raises(StorageError, match=r"No space left.*resume"):
        patch.setattr(os, "fsync", sync)
        tokenize(corpus, tmp_path / "out", shard_size=2000)
    assert not list(tmp_path.rglob(".*"))
    tokenize(corpus, tmp_path / "out", shard_size=2000)
    assert_sound(tmp_path / "out")


def test_an_error_in_a_background_sync_fails_the_part(corpus, tmp_path, monkeypatch):
    def sync(descriptor):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    job = begin(corpus, tmp_path / "out")
    monkeypatch.setattr("tokenmill_worker.store.streams.BLOCK_SIZE", 1024)
    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(TransientError, match="Input/output error"):
        job.shard(0)
    assert not contents(tmp_path / "out", ".npy")


@pytest.mark.parametrize("block_size", [1001, 4096])
def test_arrays_written_in_blocks_are_whole(corpus, out, monkeypatch, block_size):
    """A direct write of 1001 bytes is refused, as all are on some file systems."""
    monkeypatch.setattr("tokenmill_worker.store.streams.BLOCK_SIZE", block_size)
    assert tokenize(corpus, out)["tokens"] > block_size
    assert_sound(out)


@pytest.fixture
def faulty_core(monkeypatch):
    """After it is certified, the core gets the first id of document 100 wrong."""
    shipped_model("gpt-2").engine("native")
    encode = NativeEngine.encode

    def wrong(self, batch, **options):
        tokens = encode(self, batch, **options)
        ids = tokens.ids.copy()
        ids[tokens.offsets[:-1][[batch.text(i).startswith(b"100 ") for i in range(len(batch))]]] += 1
        return replace(tokens, ids=ids)

    monkeypatch.setattr(NativeEngine, "encode", wrong)


def test_a_failed_audit_voids_the_cores_parts(corpus, out, faulty_core):
    begin(corpus, out, engine="llama.cpp", **SMALL).shard(0)
    job = begin(corpus, out, audit=1, **SMALL)
    job.shard(1)
    with pytest.raises(AuditError, match=r"corpus\.jsonl, line 101: the audit failed.*engine='llama\.cpp'"):
        job.complete()
    assert len(contents(out, layout.TOKENS)) == 1
    for step in (lambda: job.shard(1), job.finish, lambda: begin(corpus, out, audit=0, **SMALL)):
        with pytest.raises(AuditError, match="line 101"):
            step()
    with pytest.raises(DatasetError, match="audit failed"):
        open_dataset(out)
    resumed = begin(corpus, out, engine="llama.cpp", **SMALL)
    assert resumed.work.done == [0]
    assert resumed.complete()["engine"] == "llama.cpp"
    assert_sound(out)


def test_a_native_part_that_lands_after_a_failed_audit_is_void_too(corpus, out, faulty_core, monkeypatch):
    late = begin(corpus, out, audit=0)

    def fail_and_resume():
        with pytest.raises(AuditError):
            tokenize(corpus, out, audit=1)
        tokenize(corpus, out, engine="llama.cpp")

    before_writing(monkeypatch, "-000.json", fail_and_resume)
    with pytest.raises(AuditError):
        late.shard(0)
    with pytest.raises(DatasetError, match="unfinished"):
        open_dataset(out)
    tokenize(corpus, out, engine="llama.cpp")
    assert_sound(out)


def test_a_resume_on_a_later_day_keeps_the_plans_date(tmp_path, monkeypatch):
    class Past(date):
        @classmethod
        def today(cls):
            return cls(2001, 2, 3)

    path = saved(tmp_path / "a.jsonl", jsonl([chat_row("Day?", "Today")] * 4))
    options = {"chat": True, "chat_template": "{{ strftime_now('%Y') }}" + CHATML, "shard_size": 200}
    with monkeypatch.context() as patch:
        patch.setattr("tokenmill_worker.steps.tokenize.planning.date", Past)
        begin(path, tmp_path / "out", "qwen2", **options).shard(0)
    tokenize(path, tmp_path / "out", "qwen2", **options)
    dataset = open_dataset(tmp_path / "out")
    assert [b"".join(dataset.pieces(i))[:4] for i in range(4)] == [b"2001"] * 4


def test_long_lists_are_paged(corpus, out, monkeypatch):
    monkeypatch.setattr("tokenmill_worker.store.pages.PAGE_SIZE", 400)
    job = begin(corpus, out, shard_size=1500)
    job.shard(7)
    assert Steps(job.spec, job.model).begin().work.done == [7]
    assert len(job.complete()["parts"]["pages"]) > 1
    assert len(layout.read_plan(out).shards["pages"]) > 1
    assert [open_dataset(out).source(i).line for i in (0, 60, 119)] == [1, 61, 120]
    assert_sound(out)
    os.utime(corpus, ns=(1, 1))
    with pytest.raises(DatasetError, match="has changed"):
        begin(corpus, out, shard_size=1500)
