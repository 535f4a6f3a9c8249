"""A step that made a dataset, in the words of `show`."""

import json

from msgspec import Struct

from tokenmill.cli.dataset_text import changed_rows, counted, report_rows
from tokenmill.dataset.examples import REJECTED
from tokenmill.layout import Json


class Reason(Struct, frozen=True):
    reason: str
    documents: int
    # None for records that were never tokenized.
    tokens: int | None


class StepHistory(Struct, frozen=True):
    # As JSON text, since a browser would round a large seed. Those that are off or empty are left out.
    options: dict[str, str]
    report: list[tuple[str, str]]
    # The commonest first. Each has examples.
    reasons: list[Reason]
    # False if an older release did not record what tokenizing left out.
    is_complete: bool


def step_history(step: Json) -> StepHistory:
    options = {name: json.dumps(value, ensure_ascii=False) for name, value in step["options"].items()}
    options = {name: text for name, text in options.items() if text not in ("null", "false", "[]", "{}")}
    report = list(report_rows(step))
    # The reason of a filter's only condition does not quote it. Release 0.2.0 stored that one as a string.
    where = step["options"].get("where") or []
    if isinstance(where, str) or len(where) == 1:
        report.append(("where", "".join(where)))
    reasons = [Reason(reason, gone["documents"], gone["tokens"]) for reason, gone in step.get("removed", {}).items()]
    if counts := step.get("counts"):
        report += changed_rows(counts)
        report += [("skipped", counted(counts["skipped"], "file"))] if counts["skipped"] else []
        reasons += [Reason(REJECTED, counts["rejected"], None)] if counts["rejected"] else []
    reasons.sort(key=lambda each: -each.documents)
    return StepHistory(options, report, reasons, is_complete=step["step"] != "tokenize" or bool(counts))
