"""An SQL condition that sees one row and nothing else. It may have come through the queue, from anybody."""

from collections.abc import Iterator
from typing import Any

import duckdb
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import InputError, LimitError, UsageError

MAX_LENGTH = 100_000

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "600MB",
    "threads": 1,
    # Otherwise 0 / 0 is NaN, which DuckDB takes for the greatest number.
    "ieee_floating_point_ops": False,
    "error_on_division_by_zero": False,
}
_REFUSED = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's number",
}
# DuckDB calls these consistent, but they tell of the clock, the machine or its release.
_UNSTEADY = ("age", "current_", "get_current", "getenv", "getvariable", "json_serialize", "pg_", "txid", "version")
_ONE_ROW = "A condition sees one document, and gives the same on every run"


class Condition:
    def __init__(self, text: str, schema: pa.Schema) -> None:
        if len(text) > MAX_LENGTH:
            raise LimitError(f"--where has {len(text):,} characters, over the limit of {MAX_LENGTH:,}.")
        self._text, self._schema = text, schema
        self._database = duckdb.connect(config=_SETTINGS)
        self._database.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
        self._nodes = list(_nodes(self._parse(text)))
        # Those of the schema that it names.
        self.columns = self._find_columns()

    def check(self) -> None:
        """Raises UsageError unless this is a condition on one row."""
        self._check_nodes(self._nodes, set())
        self._select(self._schema.empty_table())

    def evaluate(self, rows: pa.Table) -> pa.Array:
        """True, false or null for each row."""
        columns = [pc.if_else(pc.is_nan(each), None, each) if each.type in _FLOATS else each for each in rows.columns]
        try:
            return self._select(pa.table(columns, names=rows.column_names)).to_arrow_table()[0].combine_chunks()
        except duckdb.Error as error:
            raise InputError(
                f"--where failed on a document: {_reason(error)}. TRY(...) makes a failure null."
            ) from None

    def _select(self, rows: pa.Table) -> Any:
        try:
            selected = self._database.from_arrow(rows).select(duckdb.SQLExpression(self._text))
        except duckdb.Error as error:
            raise UsageError(f"--where cannot be used: {_reason(error)}. {self._listing()}") from None
        if str(selected.types[0]) != "BOOLEAN":
            raise UsageError(f"--where gives {selected.types[0]}, not true or false. Compare it, as in length > 50.")
        return selected

    def _parse(self, text: str) -> Any:
        [(tree,)] = self._database.execute("SELECT json_serialize_sql(?::VARCHAR)", [f"SELECT {text}"]).fetchall()
        parsed = orjson.loads(tree)
        if parsed["error"]:
            raise UsageError(f"--where is not an SQL condition: {parsed['error_message'].rstrip('.')}.")
        query = parsed["statements"][0]["node"]
        clauses = ("modifiers", "where_clause", "group_expressions", "group_sets", "having", "qualify", "sample")
        is_bare = query["type"] == "SELECT_NODE" and query["from_table"]["type"] == "EMPTY"
        if (
            len(parsed["statements"]) > 1
            or not is_bare
            or len(query["select_list"]) > 1
            or any(map(query.get, clauses))
        ):
            raise UsageError("--where takes one condition and no other SQL, as in \"length > 50 AND lang = 'en'\".")
        return query["select_list"][0]

    def _find_columns(self) -> set[str]:
        def names(nodes: Any) -> set[str]:
            return {node["column_names"][0] for node in nodes if node["class"] == "COLUMN_REF"}

        known = {name.lower(): name for name in self._schema.names}
        lambdas = (node["lhs"] for node in self._nodes if node["class"] == "LAMBDA")
        parameters = {name.lower() for each in lambdas for name in names(_nodes(each))}
        for name in sorted(names(self._nodes)):
            if name.lower() not in known and name.lower() not in parameters:
                raise UsageError(f'--where names "{name}", which is no column. {self._listing()}')
        return {known[name.lower()] for name in names(self._nodes) if name.lower() in known}

    def _check_nodes(self, nodes: list[Any], seen: set[str]) -> None:
        for node in nodes:
            if node["class"] in _REFUSED:
                raise UsageError(f"--where has {_REFUSED[node['class']]}. {_ONE_ROW}.")
        names = {node["function_name"].lower() for node in nodes if node["class"] == "FUNCTION"} - seen
        # A macro may spell the clock as a column.
        names |= {
            name for node in nodes if seen for name in node.get("column_names", ()) if name.startswith("current_")
        }
        if not names:
            return
        query = "SELECT function_name, function_type, stability, macro_definition FROM duckdb_functions() WHERE "
        found = self._database.execute(f"{query} function_name IN ?", [sorted(names)]).fetchall()
        for name in sorted(names):
            kinds = [row[1:] for row in found if row[0] == name]
            macros = [text for kind, _, text in kinds if kind == "macro"]
            stabilities = {stability for kind, stability, _ in kinds if kind == "scalar"}
            if not kinds and name != "unnest":
                raise UsageError(f"--where calls {name}(), which is no function of DuckDB's.")
            if name.startswith(_UNSTEADY) or not (macros or stabilities) or stabilities - {"CONSISTENT"}:
                raise UsageError(f"--where calls {name}(). {_ONE_ROW}.")
            for text in macros:
                self._check_nodes(list(_nodes(self._parse(text))), seen | names)

    def _listing(self) -> str:
        names = (name if name.isidentifier() else f'"{name}"' for name in self._schema.names)
        return f"The columns are {', '.join(names)}. A string goes in single quotes."


_FLOATS = (pa.float32(), pa.float64())


def _nodes(tree: Any) -> Iterator[Any]:
    """Every expression in a parsed one."""
    waiting = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict) and "class" in item:
            yield item
        if isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".!")[:300]
