"""Finds the first condition that each document fails: a user's own, then the language, then the rules.

A condition sees only the documents that have met all before it. So a cheap one spares the work of the costly ones, and
one can guard the next against values that it would fail on.
"""

from collections.abc import Sequence
from typing import Protocol

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.dataset import Part
from tokenmill.errors import UsageError
from tokenmill.wording import option
from tokenmill_worker.table.condition import Condition
from tokenmill_worker.table.database import connect, dotted_names, parse
from tokenmill_worker.table.documents import DocumentTable, Rows
from tokenmill_worker.text import signals
from tokenmill_worker.text.language import known_languages
from tokenmill_worker.text.rules import RULES, Rule, language_rules

STAYS = -1
# Every record of a removed document has its reason, which quotes this much of a condition.
QUOTED_LENGTH = 200


class _Stage(Protocol):
    reasons: list[str]

    def check(self) -> None: ...

    def failures(self, rows: Rows) -> list[NDArray[np.bool_]]:
        """For each reason, whether it holds for each row."""


class Judge:
    def __init__(
        self, table: DocumentTable, where: Sequence[str], languages: Sequence[str] = (), rules: Sequence[str] = ()
    ) -> None:
        self._table = table
        database = connect()
        is_alone = len(where) == 1 and not languages and not rules
        self._stages: list[_Stage] = [
            _Where(Condition(database, table, sql), None if is_alone else number) for number, sql in enumerate(where, 1)
        ]
        if languages:
            self._stages.append(_Rules(database, table, language_rules(_known(languages))))
        if rules:
            self._stages.append(_Rules(database, table, _named(rules)))
        self.reasons = [reason for stage in self._stages for reason in stage.reasons]

    def check(self) -> None:
        """Raises for a condition that cannot work on this table."""
        for stage in self._stages:
            stage.check()

    def verdicts(self, part: Part) -> NDArray[np.int16]:
        """For each document, the place of its reason to go in `reasons`, or STAYS."""
        verdicts = np.full(part.documents, STAYS, np.int16)
        for rows in self._table.batches(part):
            first_reason = 0
            for stage in self._stages:
                failures = np.array(stage.failures(rows))
                goes = np.asarray(failures.any(axis=0))
                verdicts[rows.places[goes]] = first_reason + failures.argmax(axis=0)[goes]
                if goes.all():
                    break
                rows = rows.only(~goes)
                first_reason += len(stage.reasons)
        return verdicts


class _Where:
    """A condition that is alone has no `number`, and needs no naming."""

    def __init__(self, condition: Condition, number: int | None) -> None:
        self._condition = condition
        sql = " ".join(condition.sql.split())
        quoted = sql[:QUOTED_LENGTH] + " ..." * (len(sql) > QUOTED_LENGTH)
        self.reasons = [
            f"condition {number} is {value} ({quoted})" if number else f"the condition is {value}"
            for value in ("false", "null")
        ]

    def check(self) -> None:
        self._condition.check()

    def failures(self, rows: Rows) -> list[NDArray[np.bool_]]:
        values = self._condition.evaluate(rows)
        return [~np.asarray(values.fill_null(True)), np.asarray(values.is_null())]


class _Rules:
    """They are judged together, since their signals share most of their work."""

    def __init__(self, database: duckdb.DuckDBPyConnection, table: DocumentTable, rules: list[Rule]) -> None:
        self._database, self._table = database, table
        self._select = ", ".join(f"NOT ({rule.sql})" for rule in rules)
        [tree] = parse(database, f"SELECT {self._select}")
        self._signals = sorted({parts[0] for parts in dotted_names(tree)} & signals.TYPES.keys())
        self.reasons = [f"{rule.name} is false ({rule.sql})" for rule in rules]

    def check(self) -> None:
        self._table.dataset.require_text()

    def failures(self, rows: Rows) -> list[NDArray[np.bool_]]:
        measured = self._database.from_arrow(pa.table(rows.built_in(self._signals)))
        return [np.asarray(column) for column in measured.project(self._select).to_arrow_table().columns]


def _known(languages: Sequence[str]) -> Sequence[str]:
    known = known_languages()
    if unknown := [code for code in languages if code not in known]:
        raise UsageError(f'{option("language")} has "{unknown[0]}", which is none of the codes {", ".join(known)}.')
    return languages


def _named(names: Sequence[str]) -> list[Rule]:
    if unknown := [name for name in names if name not in RULES]:
        raise UsageError(f'{option("rules")} has "{unknown[0]}". The rules are {" and ".join(RULES)}.')
    return [rule for name in dict.fromkeys(names) for rule in RULES[name]]
