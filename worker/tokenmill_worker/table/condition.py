"""A user's SQL condition, which sees one document and nothing else."""

from collections.abc import Iterable

import duckdb
import pyarrow as pa

from tokenmill.errors import InputError, UsageError
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.table.database import check_text, dotted_names, nodes, parse, reason
from tokenmill_worker.table.documents import DocumentTable, Rows
from tokenmill_worker.table.json_columns import refuse_json_as_list

_WHERE = option("where")
_ONE_ROW = "A condition sees one document, and gives the same on every run"
_CLAUSES = ("modifiers", "where_clause", "group_expressions", "group_sets", "having", "qualify", "sample")
_REFUSED = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's number",
}
# DuckDB calls some of these consistent, but they tell of the clock, the machine or its release.
_UNSTEADY = ("current_", "get_current", "getenv", "getvariable", "json_serialize", "pg_", "txid", "version")


class Condition:
    def __init__(self, database: duckdb.DuckDBPyConnection, table: DocumentTable, sql: str) -> None:
        check_text(sql, "where")
        self._database, self._table, self.sql = database, table, sql
        self._tree = self._parse(sql)
        # DuckDB needs some column to count the rows by.
        self._columns = table.find(parts[0] for parts in dotted_names(self._tree)) or ["length"]

    def check(self) -> None:
        """Raises UsageError unless this is a condition on one row."""
        self._check_functions(self._tree, set())
        refuse_json_as_list(self._table, self._tree, "where")
        lambdas = (node["lhs"] for node in nodes(self._tree) if node.get("class") == "LAMBDA")
        parameters = {name.lower() for each in lambdas for name in _column_names(each)}
        for name in sorted(_column_names(self._tree)):
            if not self._table.find([name]) and name.lower() not in parameters:
                raise UsageError(f'{_WHERE} names "{name}", which is no column. {self._table.listing()}')
        try:
            [kind] = self._select(self._table.schema(self._columns).empty_table()).types
        except duckdb.Error as error:
            raise UsageError(f"{_WHERE} cannot be used: {reason(error)}. {self._table.listing()}") from None
        if str(kind) != "BOOLEAN":
            raise UsageError(f"{_WHERE} gives {kind}, not true or false. Compare it, as in length > 50.")

    def evaluate(self, rows: Rows) -> pa.Array:
        """True, false or null for each row."""
        try:
            return self._select(pa.table(rows.columns(self._columns))).to_arrow_table()[0].combine_chunks()
        except duckdb.Error as error:
            raise InputError(
                f"{_WHERE} failed on a document: {reason(error)}. TRY(...) makes a failure null."
            ) from None

    def _select(self, rows: pa.Table) -> duckdb.DuckDBPyRelation:
        return self._database.from_arrow(rows).select(duckdb.SQLExpression(self.sql))

    def _parse(self, sql: str) -> Json:
        try:
            query, *more = parse(self._database, f"SELECT {sql}")
        except ValueError as error:
            raise UsageError(f"{_WHERE} is not an SQL condition: {reason(error)}.") from None
        is_bare = query["type"] == "SELECT_NODE" and query["from_table"]["type"] == "EMPTY"
        if more or not is_bare or len(query["select_list"]) > 1 or any(map(query.get, _CLAUSES)):
            raise UsageError(f"{_WHERE} takes one condition and no other SQL, as in \"length > 50 AND lang = 'en'\".")
        expression: Json = query["select_list"][0]
        return expression

    def _check_functions(self, tree: Json, checked: set[str]) -> None:
        """Macros are followed into their definitions. `checked` has the functions that led here."""
        called = set()
        for node in nodes(tree):
            if node.get("class") in _REFUSED:
                raise UsageError(f"{_WHERE} has {_REFUSED[node['class']]}. {_ONE_ROW}.")
            if node.get("class") == "FUNCTION":
                called.add(name := node["function_name"].lower())
                if name == "age" and len(node["arguments"]) < 2:
                    raise UsageError(f"{_WHERE} calls age() with one time, and so asks the clock. {_ONE_ROW}.")
        if checked:
            # A macro may spell the clock as a column.
            called |= {name for name in _column_names(tree) if name.startswith("current_")}
        for name, forms in self._forms(called - checked).items():
            if not forms and name != "unnest":
                raise UsageError(f"{_WHERE} calls {name}(), which is no function of DuckDB's.")
            macros = [definition for kind, _, definition in forms if kind == "macro"]
            # A function's other forms may depend on the time zone, which is always UTC here.
            is_steady = any(kind == "scalar" and stability == "CONSISTENT" for kind, stability, _ in forms)
            if name.startswith(_UNSTEADY) or not (macros or is_steady):
                raise UsageError(f"{_WHERE} calls {name}(). {_ONE_ROW}.")
            for definition in macros:
                self._check_functions(self._parse(definition), checked | called)

    def _forms(self, names: Iterable[str]) -> dict[str, list[tuple[str, str, str]]]:
        """The kind, stability and definition of each overload of these functions."""
        forms: dict[str, list[tuple[str, str, str]]] = {name: [] for name in sorted(names)}
        wanted = "lower(function_name) AS name, function_type, stability, macro_definition"
        query = f"SELECT {wanted} FROM duckdb_functions() WHERE name IN ?"
        found = self._database.execute(query, [list(forms)]).fetchall() if forms else []
        for name, kind, stability, definition in found:
            forms[name].append((kind, stability, definition))
        return forms


def _column_names(tree: Json) -> set[str]:
    """Of `meta.lang`, the column is `meta`."""
    return {node["column_names"][0] for node in nodes(tree) if node.get("class") == "COLUMN_REF"}
