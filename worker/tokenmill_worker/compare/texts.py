"""The texts or chats to compare on, in batches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from tokenmill import storage
from tokenmill.documents import Chat
from tokenmill.errors import InputError
from tokenmill_worker import readers
from tokenmill_worker.compare.sides import Side
from tokenmill_worker.tokenizer.engines.certify import probes

_SHARD_SIZE = 64_000_000
# Pre-tokenizers differ in where they cut between such things.
_PIECES = ("the", "The", "1", "2024", " ", "  ", "\n", "\r\n", ".", "/", "'s", "'LL", "é", "語")


class Document(NamedTuple):
    content: str | Chat
    source: Callable[[], str]  # Finding a line's number may mean reading the file up to it.


def probe_texts(sides: Sequence[Side]) -> Iterator[list[Document]]:
    """What the native engine is certified on, every three kinds of text in a row, and the sides' added tokens."""
    texts = [probe.decode(errors="ignore") for side in sides for probe in probes(side.vocabulary)]
    texts += ["".join(a + b + c for b, c in product(_PIECES, repeat=2)) for a in _PIECES]
    texts += [f"a{gap}{added}{gap}b" for side in sides for added in side.added for gap in ("", " ")]
    yield [Document(text, lambda: "built-in probe") for text in dict.fromkeys(texts)]


def probe_chats() -> Iterator[list[Document]]:
    def turns(*texts: str) -> list[dict[str, str]]:
        return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]

    tools = [{"type": "function", "function": {"name": "add", "description": "Adds <a> & b.", "parameters": {}}}]
    chats = [
        Chat(turns("Hi", "Hello!")),
        Chat(turns("Hi"), add_generation_prompt=True),
        Chat([{"role": "system", "content": "Be brief."}, *turns("What is 12 × 34?", "408.", "And 東京?", "A city.")]),
        Chat(turns("  padded \n", "\n\n  def f():\n    return  1\n")),
        Chat(turns("Add them.", "Done."), tools),
    ]
    yield [Document(chat, lambda: "built-in probe") for chat in chats]


def corpus_documents(
    inputs: Sequence[str], options: readers.ReadOptions, skipped: Callable[[str, str], None], side: Side
) -> Iterator[list[Document]]:
    """`side` reads rows as chats. A plain prompt with its completion has no template, and is left out."""

    def source(piece: readers.Slice, line: int) -> str:
        return f"{storage.redact(piece.location)}, line {readers.first_line(piece, options) + line - 1}"

    entries = readers.find_inputs([storage.absolute(location) for location in inputs], out=None, skipped=skipped)
    for shard in readers.cut_shards(entries, options, _SHARD_SIZE):
        for records in readers.read_shard(shard, options):
            for reject in records.rejects:
                raise InputError(f"{source(shard.slices[reject.slice], reject.line)}: {reject.reason}")
            batch = []
            for index, (piece, line) in enumerate(zip(records.slices.tolist(), records.lines.tolist(), strict=True)):
                place = partial(source, shard.slices[piece], line)
                try:
                    texts, rows = records.texts, records.rows or []
                    content = side.chats.read(rows[index]) if texts is None else texts.text(index).decode()
                except InputError as error:
                    raise InputError(f"{place()}: {error}") from None
                if isinstance(content, str | Chat):
                    batch.append(Document(content, place))
            yield batch
