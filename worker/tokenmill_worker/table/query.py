"""One SELECT over the table `documents`, which DuckDB reads a batch at a time."""

from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from tokenmill.errors import InputError, LimitError, UsageError
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.table.database import check_text, connect, dotted_names, nodes, parse, reason
from tokenmill_worker.table.documents import DocumentTable
from tokenmill_worker.table.json_columns import refuse_json_as_list

TABLE = "documents"
MAX_RESULT_BYTES = 256_000_000

_SQL = option("sql")
# Those that only make rows of their arguments. The others read files, change settings, or run SQL from a string.
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
_RESULT_ROWS = 2048
_MISTAKES = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.PermissionException)


def query(table: DocumentTable, sql: str) -> pa.Table:
    check_text(sql, "sql")
    with TemporaryDirectory(prefix="tokenmill-query-") as scratch, connect(scratch) as database:
        select = _parse_select(database, sql)
        refuse_json_as_list(table, select, "sql")
        scan = _Scan(table, _needed_columns(table, select))
        try:
            database.register(TABLE, scan)
            return _collect(database.sql(sql).to_arrow_reader(_RESULT_ROWS))
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise scan.error or _explain(error, table) from None


def _parse_select(database: duckdb.DuckDBPyConnection, sql: str) -> Json:
    one_select = f'{_SQL} takes one SELECT, as in "SELECT count(*) FROM {TABLE}"'
    try:
        statements = parse(database, sql)
    except ValueError as error:
        # What DuckDB says of another kind of statement is about its syntax trees.
        raise UsageError(
            f"{one_select}." if "serialized" in str(error) else f"{one_select}: {reason(error)}."
        ) from None
    if len(statements) != 1:
        raise UsageError(f"{one_select}.")
    for node in nodes(statements[0]):
        name = node["function"].get("function_name", "") if node.get("type") == "TABLE_FUNCTION" else None
        if name is not None and name.lower() not in _TABLE_FUNCTIONS:
            raise UsageError(f"{_SQL} reads from {name}(). A query sees only the table {TABLE}.")
    return statements[0]


def _needed_columns(table: DocumentTable, select: Json) -> list[str]:
    spellings = {part for parts in dotted_names(select) for part in parts}
    spellings |= {name for node in nodes(select) for name in node.get("using_columns", ())}
    named = table.find(spellings)
    if not _uses_whole_rows(select):
        # DuckDB needs some column to count the rows by.
        return named or ["length"]
    # This refuses a name that would mean either of two columns.
    table.find([*named, *(name for name in table.plain_names if name.lower() in map(str.lower, named))])
    return list(dict.fromkeys([*table.plain_names, *named]))


def _uses_whole_rows(select: Json) -> bool:
    """Whether it uses columns without naming them, as `*` does."""
    values = {parts[-1].lower() for parts in dotted_names(select)}
    for node in nodes(select):
        if node.get("class") in ("STAR", "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL":
            return True
        if node.get("type") == "PIVOT":
            return True
        # A table's name is also a struct of its columns, and `documents d(a, b)` renames them by their places.
        if node.get("type") == "BASE_TABLE" and node["table_name"].lower() == TABLE:
            is_a_value = (node["alias"] or TABLE).lower() in values
            if is_a_value or node["column_name_alias"]:
                return True
    return False


class _Scan:
    """DuckDB asks for a new stream each time that a query reads the table."""

    def __init__(self, table: DocumentTable, names: list[str]) -> None:
        self._table, self._schema = table, table.schema(names)
        # Of an exception in the stream, DuckDB passes on only the text.
        self.error: BaseException | None = None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._schema, self._batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for part in self._table.dataset.parts:
                for rows in self._table.batches(part):
                    yield rows.columns(self._schema.names)
        except (Exception, KeyboardInterrupt) as error:
            self.error = error
            raise


def _collect(reader: pa.RecordBatchReader) -> pa.Table:
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        size += batch.nbytes
        if size > MAX_RESULT_BYTES:
            raise LimitError(
                f"The answer is larger than {MAX_RESULT_BYTES // 10**6} MB. Add a LIMIT, or write the documents out "
                "with `tokenmill filter` and `tokenmill export`."
            )
    result = pa.Table.from_batches(batches, reader.schema)
    return pa.table(list(map(_plain_integers, result.columns)), names=result.column_names)


def _plain_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A sum of integers has 128 bits, which Arrow holds as a decimal. It becomes an integer again if it fits."""
    if column.type == pa.decimal128(38, 0):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column


def _explain(error: Exception, table: DocumentTable) -> Exception:
    # An error that comes after the first rows has passed through Arrow, and lost its class.
    if "Out of Memory Error" in str(error):
        return LimitError(
            f"{_SQL} needs more memory than a query gets. Read fewer columns, or use approx_quantile() or "
            "approx_count_distinct()."
        )
    if isinstance(error, _MISTAKES):
        return UsageError(f"{_SQL} cannot be used: {reason(error)}. The table is {TABLE}. {table.listing()}")
    return InputError(f"{_SQL} failed: {reason(error)}. TRY(...) makes a failure null.")
