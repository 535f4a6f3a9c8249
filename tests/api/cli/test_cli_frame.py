import argparse
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.cli import values
from tokenmill.cli.progress import describe
from tokenmill.cli.terminal import escape, format_duration, print_table, spell
from tokenmill.status import JobStatus


@pytest.mark.parametrize(
    ("text", "size"),
    [("64MB", 64_000_000), ("64 mb", 64_000_000), ("1.5g", 1_500_000_000), ("2KiB", 2048), ("17", 17), ("17B", 17)],
)
def test_sizes(text, size):
    assert values.size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1MB", "MB", "1XB", "1e9", "1,5MB", "9" * 400])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError):
        values.size(text)


@given(st.text(st.characters()) | st.binary())
def test_escaped_text_cannot_drive_a_terminal(text):
    assert not {unicodedata.category(character) for character in escape(text)} & {"Cc", "Cs", "Zl", "Zp"}


def test_escaping_keeps_what_is_harmless():
    assert escape("é 🙂\x1b[2J\x9b\u202e\n") == r"é 🙂\x1b[2J\x9b\u202e\n"
    assert escape(b"a\n\tb\r\xff", keep_lines=True) == "a\n\tb\\r\\xff"


@given(st.text("\\nx1b\n\x1b\u2028é"), st.booleans())
def test_spelled_text_can_be_read_back(text, keep_lines):
    spelled = spell(text, keep_lines=keep_lines)
    assert spelled.encode("ascii", "backslashreplace").decode("unicode_escape") == text
    assert spell(text.encode(), keep_lines=keep_lines) == spelled == escape(spelled, keep_lines=keep_lines)


def test_a_table_is_aligned_and_escaped(capsys):
    print_table([("a\n", 1), ("b", 22)])
    assert capsys.readouterr().out == "a\\n  1\nb    22\n"


def test_progress_gives_rate_and_time_left():
    status = JobStatus(
        id="j",
        kind="dataset",
        model="m",
        state="running",
        phase="tokenize",
        shards_total=4,
        size_done=10**8,
        size_total=4 * 10**8,
    )
    assert describe(status, 1e7) == "tokenize   25%  100.0 MB of 400.0 MB  10.0 MB/s  30.0 s left  0/4 shards"
    assert format_duration(3725) == "1:02:05"
