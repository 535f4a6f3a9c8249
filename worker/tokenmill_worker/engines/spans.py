"""Find the bytes that each of llama.cpp's tokens came from, which it does not report."""

from collections.abc import Iterator

from tokenmill_worker.engines.base import RefusedError
from tokenmill_worker.vocabulary import Vocabulary

_SPACE_MARK = "▁".encode()


def align(text: bytes, ids: list[int], vocabulary: Vocabulary) -> Iterator[tuple[int, int]]:
    """Lay the pieces of one stretch on its text. Refuse if they do not spell it, since a guess could spoil a mask."""
    position = 0
    for index, token in enumerate(ids):
        piece = vocabulary.piece(token)
        if index == 0 and vocabulary.adds_space:
            if not piece.startswith(b" "):
                raise _unaligned()
            piece = piece[1:]
        begin = position = _skip_dropped(text, position, piece, vocabulary)
        if text.startswith(piece, position):
            position += len(piece)
        else:
            for byte in piece:
                if byte == ord(" ") and text.startswith(_SPACE_MARK, position):
                    position += len(_SPACE_MARK)
                elif text.startswith(bytes([byte]), position):
                    position += 1
                else:
                    raise _unaligned()
        yield begin, position
    if _skip_dropped(text, position, b"\xff\xff", vocabulary) < len(text):
        raise _unaligned()


def _skip_dropped(text: bytes, position: int, piece: bytes, vocabulary: Vocabulary) -> int:
    """BPE drops a byte that has no token."""
    while (
        not text.startswith(piece, position)
        and position < len(text)
        and not text.startswith(_SPACE_MARK, position)
        and vocabulary.token_id(text[position : position + 1]) is None
    ):
        position += 1
    return position


def _unaligned() -> RefusedError:
    return RefusedError("llama.cpp's pieces do not spell its text, so that engine cannot place a mask on it")
