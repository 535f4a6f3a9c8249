import gzip
import io
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inputs import read, saved
from tokenmill.errors import InputError, UsageError

POEM = "\ufeff one \r\ntwo\fstill two\r\n\r\n \t\r\nthree"


def test_a_file_is_one_document_less_only_its_byte_order_mark(tmp_path: Path) -> None:
    for name, data in {"a.txt": POEM.encode(), "b.txt": b"", "c.md.gz": gzip.compress(b"x\n" * 9000)}.items():
        saved(tmp_path, name, data)
    result = read(tmp_path)
    assert (result.texts, result.lines) == ([POEM[1:], "", "x\n" * 9000], [1, 1, 1])


@pytest.mark.parametrize("shard_size", [1, 5, 1000])
def test_splitting(tmp_path: Path, shard_size: int) -> None:
    path = saved(tmp_path, "a.txt", POEM)
    lines, paragraphs = (read(path, split_text=way, shard_size=shard_size) for way in ("line", "paragraph"))
    assert (lines.texts, lines.lines) == ([" one ", "two\fstill two", "three"], [1, 2, 5])
    assert (paragraphs.texts, paragraphs.lines) == ([" one \ntwo\fstill two", "three"], [1, 5])


@pytest.mark.parametrize(
    ("split_text", "texts", "rejected"),
    [(None, [], [1]), ("line", ["a", "123456", "123456", "b", "c"], [7]), ("paragraph", ["a", "c"], [3, 6])],
)
def test_the_size_limit(tmp_path: Path, split_text: str | None, texts: list[str], rejected: list[int]) -> None:
    path = saved(tmp_path, "a.txt", f"a\n\n123456\n123456\n\nb\n{'x' * 50}\n\nc\n")
    result = read(path, split_text=split_text, max_record_size=10)
    assert (result.texts, list(result.rejects)) == (texts, rejected)


@pytest.mark.parametrize("split_text", [None, "line", "paragraph"])
def test_a_record_too_long_to_hold_at_once_comes_back_whole(tmp_path: Path, split_text: str | None) -> None:
    text = "0123456789" * 2_000_000
    assert read(saved(tmp_path, "a.txt", text), split_text=split_text).texts == [text]


@pytest.mark.parametrize("split_text", [None, "line", "paragraph"])
def test_other_bytes_name_the_line_and_the_option(tmp_path: Path, split_text: str | None) -> None:
    [(line, reason)] = read(saved(tmp_path, "a.txt", b"a\nb\ncaf\xe9\n"), split_text=split_text).rejects.items()
    assert line == 3 and "--encoding" in reason


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "café €"),
        ("a.csv", "text\ncafé €"),
        ("a.jsonl", '{"text": "café €"}'),
        ("a.json", '[{"text": "café €"}]'),
    ],
)
def test_encodings(tmp_path: Path, encoding: str, name: str, data: str) -> None:
    path = saved(tmp_path, name, data.encode(encoding))
    assert read(path, encoding=encoding, shard_size=4).texts == ["café €"]
    if encoding.startswith(("utf-16", "utf-32")):
        with pytest.raises(InputError, match=f"{name}, line 1: .* Use encoding='{encoding}'"):
            read(path)


@pytest.mark.parametrize("split_text", [None, "line"])
@pytest.mark.parametrize(
    "data", ['{"text": "a"}', '\n{"text": "a"}\r\n{"text": "b"}', f'{{"text": "{"a" * 99_999}"}}'], ids=len
)
def test_a_txt_that_is_jsonl_asks_which_it_is(tmp_path: Path, data: str, split_text: str | None) -> None:
    path = saved(tmp_path, "a.txt", data)
    with pytest.raises(InputError, match=r"a\.txt: this looks like JSONL.*input_format='jsonl'.*input_format='text'"):
        read(path, split_text=split_text)
    assert read(path, input_format="text").texts == [data]


@pytest.mark.parametrize("data", ['{"title": "A"}\n# A\n', '{"a": 1} is a dict'])
def test_text_may_begin_with_json(tmp_path: Path, data: str) -> None:
    assert read(saved(tmp_path, "a.md", data)).texts == [data]


@pytest.mark.parametrize("shard_size", [4, 1000])
def test_a_lone_cr_ends_a_line_only_where_most_lines_end_so(tmp_path: Path, shard_size: int) -> None:
    old = saved(tmp_path, "old.txt", "one\rtwo\r\rthree\r\n")
    lines = read(old, split_text="line", shard_size=shard_size, max_record_size=8)
    assert (lines.texts, lines.lines) == (["one", "two", "three"], [1, 2, 4])
    assert read(old, split_text="paragraph").texts == ["one\ntwo", "three"]
    assert read(saved(tmp_path, "new.txt", "a\rb\nc\n"), split_text="line", shard_size=shard_size).texts == [
        "a\rb",
        "c",
    ]


@given(data=st.text("aé \t\r\n\0", max_size=20), shard_size=st.integers(1, 60))
def test_any_lines_come_back_but_the_blank(
    tmp_path_factory: pytest.TempPathFactory, data: str, shard_size: int
) -> None:
    data = "first line\n" + "\n" * 20 + data
    result = read(saved(tmp_path_factory.getbasetemp(), "a.txt", data), split_text="line", shard_size=shard_size)
    lines = {number: line.removesuffix("\r") for number, line in enumerate(data.split("\n"), 1) if line.strip()}
    assert (result.lines, result.texts) == (list(lines), list(lines.values()))


def test_splitting_needs_a_text_file(tmp_path: Path) -> None:
    with pytest.raises(UsageError, match="split_text is for text files"):
        read(saved(tmp_path, "a.jsonl", '{"text": "a\\nb"}'), split_text="line")


def test_a_wrong_encoding_names_the_line(tmp_path: Path) -> None:
    with pytest.raises(InputError, match=r"a\.txt, line 600001: the text is not cp1252"):
        read(saved(tmp_path, "a.txt", b"a\n" * 600_000 + b"\x81\n\n"), encoding="cp1252")
    for encoding in ("klingon", "zlib"):
        with pytest.raises(UsageError, match="is unknown"):
            read(tmp_path, encoding=encoding)


def test_what_is_not_text_is_not_taken_for_it(tmp_path: Path) -> None:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.txt"))
    for name, data, message in [
        ("a.tar.gz", archive.getvalue(), "an archive"),
        ("a.jsonl", gzip.compress(b"{}"), "is compressed"),
        ("part-0001", b'{"text": "a"}\n{"text": "b"}\n', "looks like JSONL"),
    ]:
        with pytest.raises(InputError, match=message):
            read(saved(tmp_path, name, data))
    saved(tmp_path, "a.txt", "a")
    with pytest.raises(InputError, match="no fields, which keep needs"):
        read(tmp_path / "a.txt", keep=["id"])
