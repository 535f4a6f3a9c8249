"""Hold the core to the model's library on probes made from a vocabulary, before it may encode or decode anything."""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice

from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer.engines.audit import describe_difference
from tokenmill_worker.tokenizer.engines.base import Engine, RefusedError
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

_TEXTS = (
    "",
    " ",
    "The quick brown fox jumped over the lazy dog.",
    "I'm sure they'LL say: \"it's Bob's, isn't it?\" We'd've... 'tis O'Neil's.",
    "1 22 333 4444 55555 1234567890 3.14159 -1e10 0x1F ½ ² ٣٤٥ Ⅻ １２３",
    "def f(x):\n\tif x != 1:\r\n        return {'a': [x ** 2]}  # ok/\n\n\n    \n",
    "camelCase PascalCase HTTPServer snake_case ǅ ß İ ſ https://example.com/a?b=c&d",
    " a  b   c\t\td \n e\n\n f\u00a0g\u2003h\u3000i\u0085j\u2028k\v\f\x1c   ",
    "white space at the end \n\n \t\n  ",
    "Größe déjà vu, cafe\u0301 Tiếng Việt, Привет, мир! Γειά σου, שלום, مرحبا بالعالم",
    "नमस्ते दुनिया, สวัสดีชาวโลก, 你好，世界。こんにちは、カタカナ ｶﾀｶﾅ 안녕하세요 ﬁ ㍿",
    "🦙 👩‍👩‍👧 🇸🇪🇪🇸 ❤️ ✅ €$£ ©™ ±≠ — “quoted” … ▁ ▁▁x",
    "\0\x01\x7f \u00ad\u200b\u200d\ufeff\ufffd \ue000 \u0378 \U0001fae8 \U00010d50 \U0010ffff",
    *(f"x{run * 150}y" for run in ("a", "A", "7", "-", " ", "\n", "語")),
)
_NOT_UTF8 = b"a\x80b \xc3 \xe2\x82 \xf0\x9f\xa6! \xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xff\xc3"
_SAMPLED_TOKENS = 3000
_SAMPLED_SPECIALS = 48
_OVERLAPS = 64


def probes(vocabulary: Vocabulary) -> Iterator[bytes]:
    yield from (text.encode() for text in _TEXTS)
    yield _NOT_UTF8
    chance = random.Random(0)
    pieces = [vocabulary.piece(chance.randrange(vocabulary.size)) for _ in range(_SAMPLED_TOKENS)]
    # Short, because one broken character sends a whole probe past the core, where tokenizers is the reference.
    for start in range(0, len(pieces), 10):
        yield chance.choice((b"", b" ", b"\n")).join(pieces[start : start + 10])
    yield from special_probes(vocabulary)


def special_probes(vocabulary: Vocabulary) -> Iterator[bytes]:
    # A few of each combination of attributes, since some strip spaces and some match even in plain text.
    by_attributes: dict[int, list[bytes]] = {}
    for spelling, token in vocabulary.specials.items():
        by_attributes.setdefault(int(vocabulary.attributes[token]), []).append(spelling)
    for group in by_attributes.values():
        for spelling in group[:: 1 + len(group) * len(by_attributes) // _SAMPLED_SPECIALS]:
            yield b"a%s%sb \n%s \t c" % (spelling, spelling, spelling)
    yield from islice(_overlaps(list(vocabulary.specials)), _OVERLAPS)


def _each_special(vocabulary: Vocabulary) -> Iterator[bytes]:
    """A probe for each, since a document with one doubtful token goes past the core as a whole."""
    return (b"a%sb" % spelling for spelling in vocabulary.specials)


def _overlaps(spellings: list[bytes]) -> Iterator[bytes]:
    """Pairs of special tokens of one length that share bytes, where the order of cutting decides."""
    by_start = {(len(text), text[:shared]): text for text in spellings for shared in range(1, len(text))}
    for left in spellings:
        for shared in range(1, len(left)):
            if (right := by_start.get((len(left), left[-shared:]), left)) != left:
                yield left + right[shared:]


def certify(native: Engine, reference: Engine, vocabulary: Vocabulary) -> str | None:
    """The first difference between the engines, or None."""
    # In plain text a control token must stay text. Any other special token matches either way.
    controls = (b"a%sb" % spelling for spelling, token in vocabulary.specials.items() if vocabulary.is_control(token))
    plain = chain(probes(vocabulary), controls)
    for texts, special in ((plain, False), (chain(special_probes(vocabulary), _each_special(vocabulary)), True)):
        batch = TextBatch.of(list(texts))
        ours = native.encode(batch, add_special=special, parse_special=special)
        theirs = reference.encode(batch, add_special=special, parse_special=special)
        for index in range(len(batch)):
            difference = describe_difference(ours.document(index), theirs.document(index), reference.name)
            if difference and index not in theirs.refused:
                return f"on a probe that starts {batch.text(index)[:40].decode(errors='replace')!r}, {difference}"
    return None


def certify_decoding(reference: Engine, decode: Callable[[list[int]], str], vocabulary: Vocabulary) -> bool:
    """Whether the joined pieces of each probe are the text that the library's `decode` gives, or the probe itself.

    The second counts too because tokenizers 0.x garbles an added token such as `café`.
    """
    texts = [text.decode(errors="ignore") for text in chain(probes(vocabulary), _each_special(vocabulary))]
    batch = TextBatch.of([text.encode() for text in texts])
    tokens = reference.encode(batch, add_special=False, parse_special=True)
    for index, text in enumerate(texts):
        ids = tokens.document(index).tolist()
        joined = vocabulary.decode(ids).decode(errors="replace")
        # Where the library fails to decode, it is no better than the pieces.
        with suppress(RefusedError):
            if joined != text and joined != decode(ids):
                return False
    return True
