"""Seeded texts and documents that are hard to tokenize, and vocabularies changed for a test."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenmill import Trusted, gguf
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer.vocabulary import Vocabulary
from tools.llama_source import vocabulary as shipped

_SPACES = (*" \t\n\r\v\f", "\r\n", *"\x1c\x85\xa0\u1680\u2003\u2028\u202f\u3000\u200b\ufeff▁")
_WORDS = (
    *("the", "The", "HTTP", "camelCase", "x", "I", "tokenization", "Größe", "café", "cafe\u0301", "İ", "ǅ", "ſ", "ﬁ"),
    *("'s", "'S", "'t", "'re", "'VE", "'m", "'ll", "'Ll", "'d", "'", "’s", "''", "'r"),
    *("привет", "Ελλάδα", "שלום", "مرحبا", "नमस्ते", "สวัสดี", "你好", "世界。", "こんにちは", "ｶﾀｶﾅ", "한국어", "𠀀"),
    *("0", "12", "345", "6789", "1000000", "3.14", "٣٤", "²", "½", "Ⅻ", "１２"),
    *("...", "--", "!=", "/", "//", "://", "_", "$", "<", ">", "<|", "|>", "(", "[", "`", "~", "\\", "—", "€", "、"),
    *("🦙", "👩‍👩‍👧", "🇸🇪", "🇪🇸", "❤️", "\0", "\x01", "\x08", "\x7f", "\xad", "\u0301", "\u200c", "\ufffd"),
)
# Unassigned in Unicode 15.1, assigned only since, assigned in 15 but not in 14, private, and not characters at all.
_RARE = (0x378, 0x2FE0, 0xE0000, 0x1C89, 0x10D50, 0x1CCF0, 0x11F04, 0x2EBF0, 0x1FAE8, 0xE000, 0xFFFE, 0x10FFFF)
_NOT_UTF8 = (
    b"\x80",
    b"\xbf",
    b"\xc3",
    b"\xe2\x82",
    b"\xf0\x9f\xa6",
    b"\xc0\xaf",
    b"\xed\xa0\x80",
    b"\xf4\x90\x80\x80",
    b"\xff",
)


def _atom(chance: random.Random, vocabulary: Vocabulary, specials: list[bytes]) -> bytes:
    match chance.randrange(16):
        case 0 | 1 | 2:
            return b" "
        case 3 | 4:
            return chance.choice(_SPACES).encode() * chance.choice((1, 1, 1, 2, 3, 5, 26, 70))
        case 5 | 6 | 7 | 8:
            return chance.choice(_WORDS).encode() * chance.choice((1, 1, 1, 1, 1, 1, 2, 40))
        case 9 | 10:
            return vocabulary.piece(chance.randrange(vocabulary.size))
        case 11 | 12 if specials:
            return chance.choice(specials)
        case 13 if specials:
            special, other = chance.choice(specials), chance.choice(specials)
            return special[: chance.randrange(len(special) + 1)] + other[chance.randrange(2) :]
        case 14:
            return chance.choice(_NOT_UTF8)
    code = chance.choice((chance.choice(_RARE), chance.randrange(0x3000), chance.randrange(0x20000)))
    return chr(code).encode(errors="surrogatepass")


def hard_texts(vocabulary: Vocabulary, count: int, *, seed: int = 0, valid: bool = False) -> Iterator[bytes]:
    """Mixes of scripts, whitespace runs, pieces, special tokens and their parts, and unless `valid`, broken UTF-8."""
    chance = random.Random(seed)
    # Most vocabularies have hundreds of reserved tokens, which must not crowd out the few that behave differently.
    kinds: dict[int, list[bytes]] = {}
    for spelling, token in vocabulary.specials.items():
        kinds.setdefault(int(vocabulary.attributes[token]), []).append(spelling)
    for _ in range(count):
        specials = [chance.choice(group) for group in kinds.values() for _ in range(3)]
        text = b"".join(_atom(chance, vocabulary, specials) for _ in range(chance.choice((0, 1, 2, 3, 5, 8, 20, 60))))
        yield text.decode(errors="ignore").encode() if valid else text


def hard_documents(vocabulary: Vocabulary, count: int, *, seed: int = 0) -> Iterator[list[str | int | Trusted]]:
    """Hard texts cut at random places, also inside special tokens, with some parts trusted and ids between them."""
    chance = random.Random(seed)
    ids = [*vocabulary.specials.values(), vocabulary.size - 1]
    for data in hard_texts(vocabulary, count, seed=seed, valid=True):
        text = data.decode()
        cuts = sorted(chance.randrange(len(text) + 1) for _ in range(chance.randrange(4)))
        document: list[str | int | Trusted] = []
        for begin, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
            document.append(chance.choice((str, Trusted))(text[begin:end]))
            while chance.random() < 0.25:
                document.append(chance.choice((chance.choice(ids), chance.randrange(vocabulary.size))))
        yield document


def listed(tokens: Documents) -> list[list[int]]:
    return [tokens.document(index).tolist() for index in range(len(tokens))]


def variant(
    name: str, folder: Path, *, tokens: tuple[str, ...] = (), controls: tuple[str, ...] = (), **keys: Any
) -> str:
    """A shipped vocabulary with tokens added, and with `tokenizer.ggml.*` keys set, or removed by None."""
    path = folder / f"{name}-{len(list(folder.iterdir()))}.gguf"
    changes = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    metadata = gguf.read_metadata(shipped(name))
    gguf.write_vocabulary(metadata, path, changes=changes, add_tokens=tokens, add_control_tokens=controls)
    return str(path)


def tiny(path: Path, kind: str, tokens: list[str | bytes], **keys: Any) -> str:
    """A vocabulary of a few tokens, with any other `tokenizer.ggml.*` keys."""
    changes = {f"tokenizer.ggml.{key}": value for key, value in {"model": kind, "tokens": tokens, **keys}.items()}
    values = {"general.architecture": "llama"} | changes
    types = {key: _type_of(value) for key, value in values.items()} | {
        "tokenizer.ggml.precompiled_charsmap": "array[uint8]"
    }
    gguf.write_gguf(path, values, types)
    return str(path)


def _type_of(value: Any) -> str:
    if isinstance(value, list):
        return f"array[{_type_of(value[0]).removeprefix('u') if value else 'string'}]"
    return {bool: "bool", int: "uint32", float: "float32", str: "string", bytes: "string"}[type(value)]


def tied_words() -> list[str]:
    """Unigram can cut each of these in several ways that have the same pieces, in another order."""
    return [start + sign * count for start in ("", "the", "1.") for sign in "-=*._0#ax!" for count in range(3, 40)]
