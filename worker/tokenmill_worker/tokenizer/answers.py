"""From tokenized documents to the `Tokens` that a caller gets."""

from itertools import accumulate
from typing import Any, cast

import numpy as np
from msgspec import msgpack, structs
from numpy.typing import NDArray

from tokenmill.documents import Chat, Trusted
from tokenmill.errors import InputError
from tokenmill.jobs import TokenizeSpec
from tokenmill.pieces import Pieces
from tokenmill.results import PackedTokens
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer.vocabulary import Vocabulary


def check(tokens: Documents) -> Documents:
    if tokens.refused:
        index = min(tokens.refused)
        raise InputError(f"Document {index}: {tokens.refused[index].rstrip('.')}.")
    return tokens


def for_caller(spec: TokenizeSpec, tokens: Documents, vocabulary: Vocabulary, warning: str | None) -> PackedTokens:
    """For a caller in this process, who shares the arrays, and looks pieces up in the vocabulary itself."""
    offsets = tokens.offsets.tolist()
    searched = texts(spec, trusted=False) if spec.find_controls and not spec.parse_special else []
    controls = (control for text in searched for control in vocabulary.spelled_controls(text.encode(errors="replace")))
    return PackedTokens(
        width=2 if tokens.ids.itemsize == 2 else 4,
        ids=cast(bytearray, tokens.ids.view(np.uint8)),
        offsets=offsets,
        pieces=vocabulary.pieces if spec.pieces else None,
        masks={} if tokens.mask is None else _masks(spec, tokens.mask, offsets),
        spans=bytearray(tokens.spans.tobytes()) if spec.offsets and tokens.spans is not None else None,
        controls=list(dict.fromkeys(controls)),
        warning=warning,
    )


def to_bytes(spec: TokenizeSpec, tokens: Documents, vocabulary: Vocabulary, warning: str | None) -> bytes:
    """The same for a caller in another process."""
    packed = for_caller(spec, tokens, vocabulary, warning)
    pieces = _pieces(tokens.ids, vocabulary) if spec.pieces else None
    return msgpack.encode(structs.replace(packed, ids=memoryview(packed.ids), pieces=pieces))


def interleave(texts: Documents, chats: Documents, places: list[int]) -> Documents:
    """`texts`, with the chats in the given places. Every token of a text is one to learn from."""
    assert chats.mask is not None
    ids = [texts.document(index) for index in range(len(texts))]
    masks = [np.ones(len(document), np.uint8) for document in ids]
    for chat, place in enumerate(places):
        ids[place] = chats.document(chat)
        masks[place] = chats.mask[chats.offsets[chat] : chats.offsets[chat + 1]]
    return Documents(
        np.concatenate(ids),
        np.fromiter(accumulate(map(len, ids), initial=0), np.uint64),
        mask=np.concatenate(masks),
        refused=texts.refused | {places[chat]: reason for chat, reason in chats.refused.items()},
    )


def _masks(spec: TokenizeSpec, mask: NDArray[np.uint8], offsets: list[int]) -> dict[int, bytearray]:
    return {
        index: bytearray(mask[offsets[index] : offsets[index + 1]].data)
        for index, document in enumerate(spec.documents)
        if isinstance(document, Chat)
    }


def texts(spec: TokenizeSpec, *, trusted: bool) -> list[str]:
    segments = (
        item for document in spec.documents for item in (document if isinstance(document, list) else [document])
    )
    return [
        item if isinstance(item, str) else item.text
        for item in segments
        if isinstance(item, str) or (trusted and isinstance(item, Trusted))
    ]


def _pieces(ids: NDArray[Any], vocabulary: Vocabulary) -> dict[int, bytes] | Pieces:
    if len(ids) > vocabulary.size // 2:
        return vocabulary.pieces
    distinct = set(ids.tolist())
    return dict(zip(distinct, vocabulary.pieces.take(distinct), strict=True))
