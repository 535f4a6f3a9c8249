"""Compare two tokenizers' vocabularies, BOS and EOS, and ids."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from tokenmill.documents import Chat
from tokenmill_worker.compare.causes import chat_cause, likely_cause, shrink
from tokenmill_worker.compare.sides import Ids, Side
from tokenmill_worker.compare.texts import Document

MAX_EXPLAINED = 200  # documents that are cut down; the rest are only counted
MAX_EXAMPLES = 3
_CONTEXT = 3  # tokens shown before the place where two chats part


class Example(Struct, kw_only=True):
    """What each side has: ids, and their tokens as the vocabulary spells them."""

    text: str | None = None
    source: str | None = None
    ids: tuple[list[int], list[int]]
    tokens: tuple[list[str], list[str]]


class Difference(Struct, kw_only=True):
    kind: Literal["vocabulary", "special", "ids"]
    cause: str
    count: int
    examples: list[Example]


class Report(Struct, kw_only=True):
    models: tuple[str, str]
    documents: int = 0
    different_documents: int = 0
    skipped_documents: int = 0  # neither side could tokenize them
    differences: list[Difference] = []


def compare(pairs: Sequence[tuple[Side, Side]], batches: Iterable[Sequence[Document]]) -> list[Report]:
    """A report for each pair. The documents are read once, and each side tokenizes them once."""
    comparisons = [_Comparison(pair) for pair in pairs]
    for batch in batches:
        contents = [document.content for document in batch]
        ids = {side: side.encode(contents) for side in dict.fromkeys(side for pair in pairs for side in pair)}
        for comparison in comparisons:
            for document, *both in zip(batch, *(ids[side] for side in comparison.sides), strict=True):
                comparison.add(document, both)
    return [comparison.finish() for comparison in comparisons]


class _Comparison:
    def __init__(self, sides: tuple[Side, Side]) -> None:
        self.sides = sides
        self._changed = _changed_ids(*sides)
        self._report = Report(models=(sides[0].name, sides[1].name))
        self._report.differences += [*_vocabulary_differences(sides, self._changed), *_special_differences(sides)]
        self._by_cause: dict[str, Difference] = {}

    def add(self, document: Document, ids: list[Ids]) -> None:
        report = self._report
        report.documents += 1
        report.skipped_documents += ids == [None, None]
        report.different_documents += ids[0] != ids[1]
        if ids[0] == ids[1] or report.different_documents > MAX_EXPLAINED:
            return
        cause, text, ids = self._explain(document.content, ids)
        difference = self._by_cause.setdefault(cause, Difference(kind="ids", cause=cause, count=0, examples=[]))
        difference.count += 1
        if len(difference.examples) < MAX_EXAMPLES and all(text != known.text for known in difference.examples):
            difference.examples.append(_example(self.sides, ids, text=text, source=document.source()))

    def finish(self) -> Report:
        self._report.differences += sorted(self._by_cause.values(), key=lambda difference: -difference.count)
        return self._report

    def _explain(self, content: str | Chat, ids: list[Ids]) -> tuple[str, str, list[Ids]]:
        """The cause, and a short text with each side's ids for it."""
        first, second = self.sides
        if isinstance(content, Chat):
            if ids[0] is None or ids[1] is None:
                return f"{self.sides[ids.index(None)].name} refuses the chat", "", [None, None]
            texts = first.render(content), second.render(content)
            if texts[0] != texts[1] or first.encode(texts[:1]) == second.encode(texts[:1]):
                same = takewhile(lambda pair: pair[0] == pair[1], zip(ids[0], ids[1], strict=False))
                start = max(0, len(list(same)) - _CONTEXT)
                shown: list[Ids] = [each[start : start + 4 * _CONTEXT] for each in (ids[0], ids[1])]
                cause = chat_cause(first, second, texts, (ids[0], ids[1]))
                return cause, first.tokenizer.decode(shown[0] or []), shown
            content = texts[0]
        text = shrink(content, lambda text: first.encode([text]) != second.encode([text]))
        ids = [side.encode([text])[0] for side in self.sides]
        if None in ids:
            return f"{self.sides[ids.index(None)].name} cannot tokenize it", text, ids
        return likely_cause(text, first, second, self._changed), text, ids


def _changed_ids(first: Side, second: Side) -> set[int]:
    def spelling(side: Side, other: Side, token: int) -> str | None:
        if token not in side.tokens or (token in side.padding and token not in other.tokens):
            return None
        # The converter spells out an added token's spaces, and may leave WordPiece's [unused0] without a word mark.
        text = side.tokens[token]
        return (text.removeprefix("▁") if text.startswith("▁[unused") else text).replace("▁", " ")

    every = first.tokens.keys() | second.tokens.keys()
    return {token for token in every if spelling(first, second, token) != spelling(second, first, token)}


def _vocabulary_differences(sides: Sequence[Side], changed: set[int]) -> Iterator[Difference]:
    by_cause: dict[str, list[int]] = {}
    for token in sorted(changed):
        owners = [side.name for side in sides if token in side.tokens]
        cause = f"tokens that only {owners[0]} has" if len(owners) == 1 else "ids that stand for other tokens"
        by_cause.setdefault(cause, []).append(token)
    for cause, tokens in by_cause.items():
        shown = tokens[:MAX_EXAMPLES]
        examples = [_example(sides, [[token] if token in side.tokens else [] for side in sides]) for token in shown]
        yield Difference(kind="vocabulary", cause=cause, count=len(tokens), examples=examples)


def _special_differences(sides: Sequence[Side]) -> Iterator[Difference]:
    found = {
        "what is added before a text differs (tokenizer.ggml.add_bos_token)": [side.prefix for side in sides],
        "what is added after a text differs (tokenizer.ggml.add_eos_token)": [side.suffix for side in sides],
    }
    for role in ("BOS", "EOS"):
        if all(role in side.roles for side in sides):
            cause = f"{role} differs (tokenizer.ggml.{role.lower()}_token_id)"
            found[cause] = [[] if (token := side.roles[role]) is None else [token] for side in sides]
    for cause, ids in found.items():
        if ids[0] != ids[1]:
            yield Difference(kind="special", cause=cause, count=1, examples=[_example(sides, ids)])


def _example(
    sides: Sequence[Side], ids: Sequence[Ids], *, text: str | None = None, source: str | None = None
) -> Example:
    first, second = (found or [] for found in ids)
    tokens = [sides[0].tokens.get(token, "") for token in first], [sides[1].tokens.get(token, "") for token in second]
    return Example(text=text, source=source, ids=(first, second), tokens=tokens)
