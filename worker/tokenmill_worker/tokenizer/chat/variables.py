"""The template variables that a row brings along in `chat_template_kwargs`, as TRL's datasets do."""

from collections.abc import Container
from typing import Any

from tokenmill.errors import InputError
from tokenmill_worker.tokenizer.chat.messages import parse_json

_FIELD = "chat_template_kwargs"
_RESERVED = frozenset(("messages", "tools", "add_generation_prompt", "chat_template", "bos_token", "eos_token"))
_SKETCH_DEPTH = 4


def read_variables(row: dict[str, Any], used: Container[str]) -> dict[str, Any]:
    """Those that the template uses. Null counts as absent, since Parquet fills it in for other rows' variables."""
    if not row.get(_FIELD):
        return {}
    given = parse_json(row[_FIELD], f'"{_FIELD}"')
    if not isinstance(given, dict):
        raise InputError(f'"{_FIELD}" is not an object')
    variables = {name: value for name, value in given.items() if value is not None}
    for name in sorted(variables.keys() & _RESERVED):
        raise InputError(f'"{_FIELD}" cannot set "{name}"')
    return {name: value for name, value in variables.items() if name in used}


def sketch(value: Any, known: Container[str], depth: int = 0) -> Any:
    """Enough of a value to take the same branches of a template, and so little that many rows share it."""
    if isinstance(value, str):
        return value if not value or (value in known and value.isidentifier()) else "text"
    if isinstance(value, dict) and depth < _SKETCH_DEPTH:
        return {sketch(str(key), known): sketch(item, known, depth + 1) for key, item in value.items()}
    if isinstance(value, list) and depth < _SKETCH_DEPTH:
        return [sketch(item, known, depth + 1) for item in value[:1]]
    return value if value is None or (isinstance(value, int | float) and not depth) else bool(value)
