import gzip
import os
import random
import threading
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.inputs import COMPRESSORS, WRITERS, as_jsonl, read, saved
from tokenmill import storage
from tokenmill.errors import InputError
from tokenmill.jobs.flags import as_flag
from tokenmill.wording import spell
from tokenmill_worker import readers
from tokenmill_worker.readers import reading

TEXTS = ["plain", "", " padded \n", "007", "NA", "1e5", 'a "quote", a\ttab; a \\', "é中😀", "a\u2028b\x85c\fd\r\ne\rf"]
ROWS = [{"id": f"n{index}", "text": text} for index, text in enumerate(TEXTS * 5)]
every_format = pytest.mark.parametrize("name", WRITERS)


@every_format
@pytest.mark.parametrize("shard_size", [90, 1 << 20])
def test_texts_and_kept_columns_come_back_as_written(tmp_path: Path, name: str, shard_size: int) -> None:
    path = saved(tmp_path, name, WRITERS[name](ROWS))
    plain, keeping = read(path, shard_size=shard_size), read(path, shard_size=shard_size, keep=["id"])
    assert plain.texts == keeping.texts == TEXTS * 5
    assert keeping.kept == [{"id": row["id"]} for row in ROWS]
    assert plain.lines == keeping.lines
    if "sv" not in name:
        assert plain.lines == list(range(1, len(ROWS) + 1))


@every_format
@settings(max_examples=15)
@given(texts=st.lists(st.text('ab ,;\t|"\\[]{}\r\n\0\ufeffé😀'), min_size=1, max_size=20), size=st.integers(20, 400))
def test_any_text_survives(tmp_path_factory: pytest.TempPathFactory, name: str, texts: list[str], size: int) -> None:
    rows = [{"n": index, "text": text} for index, text in enumerate(texts)]
    path = saved(tmp_path_factory.getbasetemp(), name, WRITERS[name](rows))
    assert read(path, shard_size=size, quoting="csv").texts == texts


@pytest.mark.parametrize("name", [name for name in WRITERS if name.count(".") == 1])
def test_the_format_may_be_given_in_place_of_the_suffix(tmp_path: Path, name: str) -> None:
    path = saved(tmp_path, "a.txt", WRITERS[name](ROWS))
    assert read(path, input_format=name.partition(".")[2], shard_size=90).texts == TEXTS * 5


@pytest.mark.slow
@every_format
def test_records_larger_than_a_batch(tmp_path: Path, name: str) -> None:
    texts = ["a", 'line "é"\\\n' * 150_000, "b", "c" * (1 << 20), ("d" * (2 << 20) + "\n") * 2]
    assert read(saved(tmp_path, name, WRITERS[name]([{"text": text} for text in texts]))).texts == texts


@every_format
def test_a_record_past_the_limit_is_rejected_alone(tmp_path: Path, name: str) -> None:
    rows = [{"id": "1", "text": "a"}, {"id": "2", "text": "x" * 5000}, {"id": "3", "text": "b"}]
    result = read(saved(tmp_path, name, WRITERS[name](rows)), max_record_size=1000, keep=["id"])
    assert (result.texts, result.kept) == (["a", "b"], [{"id": "1"}, {"id": "3"}])
    [(line, reason)] = result.rejects.items()
    assert line == result.lines[0] + 1 and "larger than 1,000 bytes. Raise --max-record-size" in reason


@every_format
def test_all_fields_but_the_text_can_be_kept(tmp_path: Path, name: str) -> None:
    rows = [{"url": f"u{number}", "body": f"Text {number}", "text": "other", "a.b": "c"} for number in range(9)]
    result = read(saved(tmp_path, name, WRITERS[name](rows)), text_field="body", keep=["text"], keep_all=True)
    assert result.texts == [row.pop("body") for row in rows]
    assert result.kept == rows


@pytest.mark.parametrize("name", ["lines.jsonl", "groups.parquet", "file.arrow"])
def test_all_fields_leave_out_only_a_nested_text_itself(tmp_path: Path, name: str) -> None:
    rows = [{"page": {"main": {"body": "Text"}, "url": "u"}, "id": 1}]
    result = read(saved(tmp_path, name, WRITERS[name](rows)), text_field="page.main.body", keep_all=True)
    assert result.texts == ["Text"]
    assert result.kept == [{"page": '{"url": "u"}' if name == "lines.jsonl" else {"url": "u"}, "id": 1}]


def test_records_with_endless_new_fields_are_refused(tmp_path: Path) -> None:
    path = saved(tmp_path, "a.jsonl", WRITERS["lines.jsonl"]([{"text": "a", f"f{it}": 1} for it in range(501)]))
    with pytest.raises(InputError, match="over 500 different fields"):
        read(path, keep_all=True)


@every_format
def test_a_missing_field_names_the_likely_one(tmp_path: Path, name: str) -> None:
    path = saved(tmp_path, name, WRITERS[name]([{"url": "https://example.org/long", "content": "a"}]))
    try:
        [message] = read(path).rejects.values()
    except InputError as error:
        message = spell(error.message, as_flag)
    assert message.endswith('"text" (found "url", "content"). Use --text-field content.')


@every_format
def test_a_misspelt_kept_column_is_an_error(tmp_path: Path, name: str) -> None:
    with pytest.raises(InputError, match=rf'{name}.*"idd" to keep'):
        read(saved(tmp_path, name, WRITERS[name](ROWS)), keep=["idd"])


@pytest.mark.parametrize("name", [name for name in WRITERS if "sv" not in name])
def test_nested_fields_and_chats(tmp_path: Path, name: str) -> None:
    rows = [{"a": {"b": {"c": f"t{n}"}, "n": n}, "messages": [{"content": f"m{n}"}], "x.y": f"d{n}"} for n in range(2)]
    path = saved(tmp_path, name, WRITERS[name](rows))
    nested = read(path, text_field="a.b.c", keep=["a.n"])
    assert (nested.texts, nested.kept) == (["t0", "t1"], [{"a.n": 0}, {"a.n": 1}])
    assert read(path, text_field="messages.0.content").texts == ["m0", "m1"]
    assert read(path, text_field="x.y").texts == ["d0", "d1"]
    assert read(path, chat=True).rows == rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in WRITERS if not name.endswith(("sv", "jsonl", "ndjson", "lines.json", "objects.json"))]
)
def test_a_file_cut_short_is_an_error_that_names_it(tmp_path: Path, name: str) -> None:
    data = WRITERS[name](ROWS[:9])
    for length in range(1, len(data)):
        if length < 20 or length % 8 == 0 or length > len(data) - 20:
            with pytest.raises(InputError, match=name):
                read(saved(tmp_path, name, data[:length]))


@pytest.mark.slow
@every_format
def test_damage_never_escapes_as_another_error(tmp_path: Path, name: str) -> None:
    chance, noticed = random.Random(1), 0
    for _ in range(60):
        data = bytearray(WRITERS[name](ROWS[:9]))
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            noticed += bool(read(saved(tmp_path, name, data), keep=["id"]).rejects)
        except InputError as error:
            noticed += name in str(error)
    assert noticed >= 10


@every_format
def test_a_file_that_changes_after_planning_is_an_error(tmp_path: Path, name: str) -> None:
    path, options = saved(tmp_path, name, WRITERS[name](ROWS)), readers.ReadOptions()
    [shard] = readers.cut_shards(readers.find_inputs([str(path)], out=None, skipped=print), options, 1 << 20)
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))
    with pytest.raises(InputError, match=f"{name} changed"):
        list(readers.read_shard(shard, options))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_member_is_read(tmp_path: Path, suffix: str) -> None:
    data, pack = as_jsonl(ROWS), COMPRESSORS[suffix]
    members = [pack(data[at : at + 37]) for at in range(0, len(data), 37)]
    for between in (b"", pack(b""), bytes(8)):
        assert read(saved(tmp_path, f"a.jsonl.{suffix}", between.join([*members, b""]))).texts == TEXTS * 5


def test_zstd_with_skippable_frames_and_a_long_window(tmp_path: Path) -> None:
    skippable, data = b"\x50\x2a\x4d\x18\2\0\0\0..", b'{"text": "a"}\n'
    # A frame with a window of 2 GiB and one raw block.
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([21 << 3, len(data) << 3 | 1, 0, 0]) + data
    assert read(saved(tmp_path, "a.jsonl.zst", skippable + frame + skippable + frame + skippable)).texts == ["a", "a"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("damage", [lambda member: b"?" + member[1:], lambda member: member[:2], lambda _: b"junk"])
def test_a_damaged_later_member_is_no_shorter_dataset(tmp_path: Path, suffix: str, damage) -> None:
    member = COMPRESSORS[suffix](as_jsonl(ROWS))
    with pytest.raises(InputError, match=rf"a\.jsonl\.{suffix} is (damaged|cut short)"):
        read(saved(tmp_path, f"a.jsonl.{suffix}", member + damage(member)))


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.csv", "a.parquet", "a.arrow", "a.json.gz"])
def test_a_git_lfs_pointer_is_named(tmp_path: Path, name: str) -> None:
    with pytest.raises(InputError, match="Git LFS pointer"):
        read(saved(tmp_path, name, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"))


@pytest.mark.parametrize("cores", [1, 2])
def test_reading_ahead_keeps_the_order_of_batches_and_errors_and_leaves_no_thread(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, cores: int
) -> None:
    monkeypatch.setattr(reading, "usable_cores", lambda: cores)
    rows = [{"text": f"{number:01000}"} for number in range(5000)]
    path = saved(tmp_path, "a.jsonl.gz", gzip.compress(as_jsonl(rows))[:-4])
    options = readers.ReadOptions()
    (shard,) = readers.cut_shards([storage.stat(str(path))], options, 1 << 26)
    threads, lines = set(threading.enumerate()), []
    with closing(readers.read_shard(shard, options)) as batches:
        next(batches)
        assert len(set(threading.enumerate()) - threads) == cores - 1
    with pytest.raises(InputError, match="cut short"):
        for batch in readers.read_shard(shard, options):
            lines += batch.lines.tolist()
    assert len(lines) > 4000 and lines == list(range(1, len(lines) + 1))
    assert set(threading.enumerate()) <= threads


@pytest.mark.slow
@every_format
def test_a_batch_is_bounded_by_its_kept_bytes_too(tmp_path: Path, name: str) -> None:
    path = saved(tmp_path, name, WRITERS[name]([{"text": "a", "page": "é" * 10_000}] * 250))
    options = readers.ReadOptions(keep=["page"])
    (shard,) = readers.cut_shards([storage.stat(str(path))], options, 1 << 26)
    weights = [batch.weights() for batch in readers.read_shard(shard, options)]
    assert [weight for batch in weights for weight in batch] == [1 + 16 + 20_000] * 250
    assert max(map(sum, weights)) < 2 << 20
