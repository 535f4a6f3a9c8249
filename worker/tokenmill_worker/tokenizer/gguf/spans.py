"""Find the bytes that each of llama.cpp's tokens came from, which it does not report."""

from collections.abc import Iterator

from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.vocabulary import BYTE, Vocabulary

_SPACE_MARK = "▁".encode()


def align(text: bytes, ids: list[int], vocabulary: Vocabulary) -> Iterator[tuple[int, int]]:
    """Lay the pieces of one stretch on its text. Refuse if they do not spell it, since a guess could spoil a mask."""

    def is_dropped(position: int) -> bool:
        byte = text[position : position + 1]
        return bool(byte) and vocabulary.token_id(byte) is None and not text.startswith(_SPACE_MARK, position)

    def match(piece: bytes, position: int) -> int | None:
        if text.startswith(piece, position):
            return position + len(piece)
        for byte in piece:
            if byte == ord(" ") and text.startswith(_SPACE_MARK, position):
                position += len(_SPACE_MARK)
            elif text.startswith(bytes([byte]), position):
                position += 1
            else:
                return None
        return position

    begin = 0
    for index, token in enumerate(ids):
        piece = vocabulary.piece(token)
        if index == 0 and vocabulary.adds_space:
            if not piece.startswith(b" "):
                raise _unaligned()
            piece = piece[1:]
        while (end := match(piece, begin)) is None:
            if not is_dropped(begin):
                raise _unaligned()
            begin += 1
        yield _whole_character(text, begin, end) if vocabulary.attributes[token] & BYTE else (begin, end)
        begin = end
    if not all(map(is_dropped, range(begin, len(text)))):
        raise _unaligned()


def _whole_character(text: bytes, begin: int, end: int) -> tuple[int, int]:
    """Byte tokens stand for a character together, so each of them covers it all."""
    while 0 < begin < end and text[begin] >> 6 == 2 and end - begin < 4:
        begin -= 1
    while end < len(text) and text[end] >> 6 == 2 and end - begin < 4:
        end += 1
    return begin, end


def _unaligned() -> RefusedError:
    return RefusedError("llama.cpp's pieces do not spell its text, so that engine cannot place a mask on it")
