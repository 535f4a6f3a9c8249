"""Compare two tokenizers' vocabularies, BOS and EOS, and ids."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from tokenmill_worker.compare.causes import likely_cause, shrink
from tokenmill_worker.compare.sides import Side
from tokenmill_worker.compare.texts import Text

MAX_EXPLAINED = 200  # documents that are cut down; the rest are only counted
MAX_EXAMPLES = 3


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


def compare(first: Side, second: Side, batches: Iterable[Sequence[Text]]) -> Report:
    sides = (first, second)
    changed = _changed_ids(first, second)
    report = Report(models=(first.name, second.name))
    report.differences += _vocabulary_differences(sides, changed)
    report.differences += _special_differences(sides)

    by_cause: dict[str, Difference] = {}
    for document in _different_documents(sides, batches, report):
        if report.different_documents > MAX_EXPLAINED:
            continue
        text = shrink(document.text, lambda text: first.encode([text]) != second.encode([text]))
        ids = [side.encode([text])[0] for side in sides]
        refusing = [side.name for side, found in zip(sides, ids, strict=True) if found is None]
        cause = f"{refusing[0]} cannot tokenize it" if refusing else likely_cause(text, first, second, changed)
        difference = by_cause.setdefault(cause, Difference(kind="ids", cause=cause, count=0, examples=[]))
        difference.count += 1
        if len(difference.examples) < MAX_EXAMPLES and all(text != known.text for known in difference.examples):
            difference.examples.append(_example(sides, ids, text=text, source=document.source()))
    report.differences += sorted(by_cause.values(), key=lambda difference: -difference.count)
    return report


def _different_documents(sides: Sequence[Side], batches: Iterable[Sequence[Text]], report: Report) -> Iterator[Text]:
    for batch in batches:
        texts = [document.text for document in batch]
        for document, first, second in zip(batch, *(side.encode(texts) for side in sides), strict=True):
            report.documents += 1
            report.skipped_documents += first is None and second is None
            if first != second:
                report.different_documents += 1
                yield document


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
    sides: Sequence[Side], ids: Sequence[list[int] | None], *, text: str | None = None, source: str | None = None
) -> Example:
    first, second = (found or [] for found in ids)
    tokens = [sides[0].tokens.get(token, "") for token in first], [sides[1].tokens.get(token, "") for token in second]
    return Example(text=text, source=source, ids=(first, second), tokens=tokens)
