import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch

MARKED = {"\x04": 1, "\x7f": 2, "é": 4, "語": 8, "🦙": 16}
MARKS = bytes(MARKED.get(chr(point), 0) for point in range(0x20000))
PIECES = [text.encode() for text in (*MARKED, "a" * 63, "~ \t\r\n", "ü" * 31, "€" * 21, "\u0378", "𠀀")] + [b"\xe8\xaa"]


def marks_of(data: bytes, first: str) -> int:
    text = data.decode(errors="replace")
    if any(letter == "\ufffd" or ord(letter) >= len(MARKS) or unicodedata.category(letter) == "Cn" for letter in text):
        return 0xFF
    return sum(MARKED.get(letter, 0) for letter in set(text) if letter >= first)


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map(b"".join)), st.sampled_from("\0\x80"))
def test_each_document_gets_the_marks_of_its_characters(texts: list[bytes], first: str) -> None:
    """No character before `first` has a mark."""
    batch = TextBatch.of(texts)
    expected = [(index, marks) for index, text in enumerate(texts) if (marks := marks_of(text, first))]
    assert _core.screen(batch.data, batch.offsets, bytes(ord(first)) + MARKS[ord(first) :]) == expected
