"""A DuckDB that is shut off from files and the network. Its SQL may have come through the queue, from anybody."""

from collections.abc import Iterator
from typing import Any

import duckdb
import orjson

from tokenmill.errors import LimitError, UsageError
from tokenmill.layout import Json
from tokenmill.wording import option

MAX_LENGTH = 100_000
MEMORY_LIMIT = "600MB"

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
    # Otherwise 0 / 0 is NaN, which DuckDB takes for the greatest number.
    "ieee_floating_point_ops": False,
    "error_on_division_by_zero": False,
}


def connect(scratch: str = "") -> duckdb.DuckDBPyConnection:
    """Given a folder of its own, it keeps there what a sort or a grouping cannot hold in memory."""
    database = duckdb.connect(config={"temp_directory": scratch, "memory_limit": MEMORY_LIMIT, **_SETTINGS})
    # Once files are shut off, DuckDB takes no scratch folder.
    database.execute("SET enable_external_access = false; SET TimeZone = 'UTC'; SET lock_configuration = true")
    return database


def check_text(sql: str, field: str) -> None:
    """`field` is the option that gave the SQL."""
    if not isinstance(sql, str):
        raise UsageError(f"{option(field)} must be a string, not {sql!r}.")
    if len(sql) > MAX_LENGTH:
        raise LimitError(f"{option(field)} has {len(sql):,} characters, over the limit of {MAX_LENGTH:,}.")
    # DuckDB would take a NUL for the end, and run only what comes before it.
    if "\0" in sql or sql.encode(errors="replace").decode() != sql:
        raise UsageError(f"{option(field)} holds a NUL, or bytes that are not UTF-8. Write such a character as chr(0).")


def parse(database: duckdb.DuckDBPyConnection, sql: str) -> list[Json]:
    """The syntax tree of each SELECT. Raises ValueError, with DuckDB's reason, for any other text."""
    [(tree,)] = database.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()
    parsed = orjson.loads(tree)
    if parsed["error"]:
        raise ValueError(parsed["error_message"])
    return [statement["node"] for statement in parsed["statements"]]


def nodes(tree: Json) -> Iterator[Json]:
    """Every node of a syntax tree. An expression has a `class`, and a query or a table only a `type`."""
    waiting: list[Any] = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item


def dotted_names(tree: Json) -> Iterator[list[str]]:
    """The parts of each name that may mean a column: `length`, `meta.lang`, and the `text` of `text.lower()`."""
    for node in nodes(tree):
        if node.get("class") == "COLUMN_REF":
            yield node["column_names"]
        elif node.get("class") == "FUNCTION" and (before := node["qualified_name"]["path"][:-1]):
            yield before


def reason(error: Exception) -> str:
    """DuckDB's message, cut to fit into one of ours."""
    return str(error).partition("\n")[0].rstrip(".!")[:300]
