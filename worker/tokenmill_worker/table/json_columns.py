"""A list from a JSON file is kept as its text. SQL's functions of lists would take that text, and give wrong answers.

Of `["news", "sport"]`, `len(tags)` would be 17, `tags[1]` a bracket, and `'port' IN tags` true.
"""

from collections.abc import Iterator

from tokenmill.dataset.columns import JSON
from tokenmill.errors import UsageError
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.table.database import nodes
from tokenmill_worker.table.documents import DocumentTable

_OF_LISTS_AND_STRINGS = ("array_extract", "array_slice", "contains", "len", "length", "list_extract", "list_slice")


def refuse_json_as_list(table: DocumentTable, tree: Json, field: str) -> None:
    for name in table.find(_used_as_lists(tree)):
        if name in table.kept and table.dataset.stored_schema.field(table.kept[name]).type == JSON:
            spelled = name if name.isidentifier() else f'"{name}"'
            raise UsageError(
                f"{option(field)} takes {spelled} for a list, but it holds JSON text. Write {spelled}::JSON::VARCHAR[] "
                f"for a list, {spelled}->>'key' for an object's member, or {spelled}::VARCHAR for the text."
            )


def _used_as_lists(tree: Json) -> Iterator[str]:
    for node in nodes(tree):
        if node.get("class") == "OPERATOR" and node["type"].lower() in _OF_LISTS_AND_STRINGS:
            yield from node["children"][0].get("column_names", [])[-1:]
        elif node.get("class") == "FUNCTION" and node["function_name"].lower() in _OF_LISTS_AND_STRINGS:
            # The first argument may stand before a dot, as in tags.len().
            before = node["qualified_name"]["path"][:-1]
            first = node["arguments"][0]["expression"] if node["arguments"] else {}
            yield from (before or first.get("column_names", []))[-1:]
