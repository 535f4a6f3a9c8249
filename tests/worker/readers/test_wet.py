"""Common Crawl's WET files."""

import gzip
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import tokenize
from tests.support.inputs import read, saved
from tokenmill import open_dataset
from tokenmill.errors import InputError


def record(block: bytes, kind: str = "conversion", url: str = "https://example.org/", **fields: str) -> bytes:
    header = {"WARC-Type": kind, "WARC-Target-URI": url, "Content-Type": "text/plain", "Content-Length": len(block)}
    lines = (f"{name}: {value}\r\n" for name, value in (header | fields).items())
    return f"WARC/1.0\r\n{''.join(lines)}\r\n".encode() + block + b"\r\n\r\n"


INFO = record(b"format: WARC File Format 1.0\r\n", "warcinfo")
TWO = INFO + record(b"Tides\nHigh at six.", url="https://a.org/") + record("Café".encode(), url="<https://b.org/é>")


@given(st.lists(st.tuples(st.text() | st.just(record(b"a").decode()), st.integers(0, 9000)), max_size=6))
def test_each_page_is_a_document_with_its_address(tmp_path_factory: pytest.TempPathFactory, pages) -> None:
    records = [record(text.encode(), url=f"u{size}", Padding="x" * size) for text, size in pages]
    data = b"".join(map(gzip.compress, [INFO, *records]))
    result = read(saved(tmp_path_factory.mktemp("wet"), "a.warc.wet.gz", data))
    assert result.texts == [text for text, _ in pages]
    assert result.kept == [{"url": f"u{size}"} for _, size in pages]
    assert result.lines == list(range(1, len(pages) + 1))


@pytest.mark.parametrize("keep", [(), ("url",), ("*",)])
def test_a_dataset_has_the_column_url(tmp_path: Path, keep: tuple[str, ...]) -> None:
    saved(tmp_path, "in/a.warc.wet", TWO)
    saved(tmp_path, "in/b.jsonl", '{"text": "c", "url": null}')
    assert tokenize(f"{tmp_path}/in", tmp_path / "out", keep=keep)["kept"] == ["url"]
    assert open_dataset(tmp_path / "out").column("url").tolist() == ["https://a.org/", "https://b.org/é", None]


@pytest.mark.parametrize("data", [TWO.rstrip(), TWO + b"\r\n", b"\r\n" + TWO.replace(b"WARC-Type", b"warc-type")])
def test_what_lies_around_the_records_changes_nothing(tmp_path: Path, data: bytes) -> None:
    assert read(saved(tmp_path, "a.wet", data)).texts == ["Tides\nHigh at six.", "Café"]


def test_a_file_that_is_cut_inside_a_record_is_an_error(tmp_path: Path) -> None:
    for size in range(TWO.rindex(b"WARC/1.0") + 1, len(TWO) - 4):
        with pytest.raises(InputError, match=r"a\.wet, line 2: it is cut short"):
            read(saved(tmp_path, "a.wet", TWO[:size]))


@pytest.mark.parametrize(
    "length", [b"Length: 10", b"Length: 30", b"Length: -1", b"Size: 18", b"Length: " + b"9" * 5000]
)
def test_a_wrong_length_is_an_error(tmp_path: Path, length: bytes) -> None:
    with pytest.raises(InputError, match="line 1: it is cut short"):
        read(saved(tmp_path, "a.wet", TWO.replace(b"Length: 18", length)))


def test_a_bad_page_is_rejected_alone(tmp_path: Path) -> None:
    result = read(saved(tmp_path, "a.wet", record(b"\xff") + record(b"a" * 99) + record(b"b")), max_record_size=50)
    assert (result.texts, result.lines) == (["b"], [3])
    assert "not UTF-8" in result.rejects[1] and "larger than 50 bytes" in result.rejects[2]


@pytest.mark.parametrize("name", ["a.warc", "a.wet", "a.txt"])
def test_a_warc_of_html_is_refused(tmp_path: Path, name: str) -> None:
    data = INFO + record(b"GET /", "request") + record(b"HTTP/1.1 200 OK\r\n\r\n<html>", "response")
    with pytest.raises(InputError, match="looks like a WARC" if name == "a.txt" else r"\*\.warc\.wet\.gz.*extract"):
        read(saved(tmp_path, name, data))
