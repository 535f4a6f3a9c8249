"""The texts to compare on, in batches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from tokenmill import storage
from tokenmill.errors import InputError
from tokenmill_worker import readers
from tokenmill_worker.compare.sides import GGUFSide, Side
from tokenmill_worker.tokenizer.engines.certify import probes

_SHARD_SIZE = 64_000_000
# Pre-tokenizers differ in where they cut between such things.
_PIECES = ("the", "The", "1", "2024", " ", "  ", "\n", "\r\n", ".", "/", "'s", "'LL", "é", "語")


class Text(NamedTuple):
    text: str
    source: Callable[[], str]  # Finding a line's number may mean reading the file up to it.


def probe_texts(sides: Sequence[Side]) -> Iterator[list[Text]]:
    """What the native engine is certified on, every three kinds of text in a row, and the sides' added tokens."""
    vocabularies = (side.model.vocabulary for side in sides if isinstance(side, GGUFSide))
    texts = [probe.decode(errors="ignore") for vocabulary in vocabularies for probe in probes(vocabulary)]
    texts += ["".join(a + b + c for b, c in product(_PIECES, repeat=2)) for a in _PIECES]
    texts += [f"a{gap}{added}{gap}b" for side in sides for added in side.added for gap in ("", " ")]
    yield [Text(text, lambda: "built-in probe") for text in dict.fromkeys(texts)]


def corpus_texts(
    inputs: Sequence[str], options: readers.ReadOptions, skipped: Callable[[str, str], None]
) -> Iterator[list[Text]]:
    def source(piece: readers.Slice, line: int) -> str:
        return f"{storage.redact(piece.location)}, line {readers.first_line(piece, options) + line - 1}"

    entries = readers.find_inputs([storage.absolute(location) for location in inputs], out=None, skipped=skipped)
    for shard in readers.cut_shards(entries, options, _SHARD_SIZE):
        for records in readers.read_shard(shard, options):
            for reject in records.rejects:
                raise InputError(f"{source(shard.slices[reject.slice], reject.line)}: {reject.reason}")
            assert records.texts is not None
            places = zip(records.slices.tolist(), records.lines.tolist(), strict=True)
            yield [
                Text(records.texts.text(index).decode(), partial(source, shard.slices[piece], line))
                for index, (piece, line) in enumerate(places)
            ]
