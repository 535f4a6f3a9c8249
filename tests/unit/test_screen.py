import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch

MARKED = {"\x04": 1, "\x7f": 2, "é": 4, "語": 8, "🦙": 16}
MARKS = bytes(MARKED.get(chr(point), 0) for point in range(0x20000))
PIECES = [text.encode() for text in (*MARKED, "a" * 63, "~ \t\r\n", "ü" * 31, "\u0378", "𠀀")] + [b"\xe8\xaa"]


def marks_of(data: bytes) -> int:
    text = data.decode(errors="replace")
    if any(letter == "\ufffd" or ord(letter) >= len(MARKS) or unicodedata.category(letter) == "Cn" for letter in text):
        return 0xFF
    return sum(MARKED.get(letter, 0) for letter in set(text))


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map(b"".join)))
def test_each_document_gets_the_marks_of_its_characters(texts: list[bytes]) -> None:
    batch = TextBatch.of(texts)
    expected = [(index, marks) for index, marks in enumerate(map(marks_of, texts)) if marks]
    assert _core.screen(batch.data, batch.offsets, MARKS) == expected
