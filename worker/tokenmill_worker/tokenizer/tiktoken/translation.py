"""A tiktoken encoding in the keys of a GGUF, which is how the core takes a vocabulary.

tiktoken has no list of merges. It joins the two neighbours whose bytes together are the token with the lowest id.
Nothing outside a token's bytes changes how they are joined, so a token is always made from the same two parts: the
last two that are left when its bytes alone are merged. With `ab` as 256, `bc` as 257 and `abc` as 258, the merge for
`abc` is `ab c`, and `a bc` never comes up.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING

from tokenmill_worker.tokenizer.engines.classes import probe_classes
from tokenmill_worker.tokenizer.engines.native import Screen, UnsupportedError
from tokenmill_worker.tokenizer.huggingface.translation import SPLITS, Keys
from tokenmill_worker.tokenizer.huggingface.vocabulary import STAND_INS
from tokenmill_worker.tokenizer.vocabulary import NORMAL, Vocabulary

if TYPE_CHECKING:
    from tiktoken import Encoding

_GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
# It is Llama 3's but for `\s++$`, which keeps the white space at a text's end in one piece.
_CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_SPLITS = SPLITS | {(_GPT2,): "gpt-2", (_CL100K,): "cl100k"}
_BYTES = {bytes([byte]): byte for byte in range(256)}


def spelled_tokens(vocabulary: Vocabulary) -> list[str]:
    return [
        _spell(piece) if attribute & NORMAL else piece.decode() or f"[PAD{token}]"
        for token, (piece, attribute) in enumerate(zip(vocabulary.pieces, vocabulary.attributes.tolist(), strict=True))
    ]


def settings(encoding: "Encoding") -> Keys:
    """What makes the core follow the encoding. Raises UnsupportedError if nothing does."""
    ranks = encoding._mergeable_ranks
    if (pre := _SPLITS.get((encoding._pat_str,))) is None:
        raise UnsupportedError("the core does not have this encoding's split pattern")
    if not _BYTES.keys() <= ranks.keys():
        raise UnsupportedError("the core does not have BPE without a token for every byte")
    merges = [f"{_spell(left)} {_spell(right)}" for left, right in merges_of(ranks)]
    return {"pre": pre, "json.ignore_merges": True, "merges": merges}


def merges_of(ranks: Mapping[bytes, int]) -> Iterator[list[bytes]]:
    """In the order of their ids. A token that no merges make has none, and is found only as a whole word."""
    never = max(ranks.values()) + 1
    for token in sorted(ranks, key=ranks.__getitem__):
        parts = [token[at : at + 1] for at in range(len(token))]
        while len(parts) > 2:
            joined = [ranks.get(left + right, never) for left, right in pairwise(parts)]
            if (lowest := min(joined)) == never:
                break
            at = joined.index(lowest)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        if len(parts) == 2:
            yield parts


def build_screen(vocabulary: Vocabulary) -> Screen:
    spellings = [spelling.decode() for spelling in vocabulary.specials]
    # The core looks a whole word up among all tokens, so it would find a special one that is a single word.
    words = [text for text in spellings if text[-1].isalnum() or not any(map(str.isalnum, text))]
    # The core has one spelling for an id. Of two tokens that start alike, tiktoken takes either.
    second = [text.decode() for text, token in vocabulary.specials.items() if vocabulary.piece(token) != text]
    starts = [short for short, long in pairwise(sorted(spellings)) if long.startswith(short)]
    return Screen(classes=_library_classes(), always=words, with_controls=sorted({*second, *starts} - {*words}))


def _library_classes() -> bytes:
    from tiktoken import Encoding

    def matches(pattern: str, text: str) -> str:
        """tiktoken drops what its pattern does not match, and with these ids the rest is its own bytes."""
        encoding = Encoding("bytes", pat_str=pattern, mergeable_ranks=_BYTES, special_tokens={})
        return bytes(encoding.encode_ordinary(text)).decode()

    return probe_classes(matches)


def _spell(piece: bytes) -> str:
    return piece.decode("latin-1").translate(STAND_INS)
