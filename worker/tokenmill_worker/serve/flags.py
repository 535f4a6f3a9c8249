"""Workers' messages name the command line's flags. A reply names the request's fields in their place."""

import json
import re
from typing import Any, get_args

from msgspec.structs import fields

from tokenmill.jobs import Spec
from tokenmill.wording import as_json, spell

# A flag is its field's name with hyphens, but for these.
_RENAMED = {"--template-var": "template_vars", "--set": "overrides"}
# In a message, `--model` is the flag of the server or a daemon.
_TYPES = {field.name: field.type for spec in get_args(Spec) for field in fields(spec) if field.name != "model"}

_FLAG = re.compile(
    r"""
    `[^`]*` | "[^"]*" | (?<!\w)'[^']*'  # a command, or a user's text
    | (?<![^\s(]) (?P<flag>--[a-z]+(?:-[a-z]+)*) (?=[,.:;)]?(?:\s|$))
    (?:
        [ ] (?P<value>
            [\w.]+=\S*\w | [A-Z]+\b | \d+\b  # KEY=VALUE, N or 512
            | (?!instead|again|differs)\w[\w.-]*(?<=\w)(?=[,.](?:\s|$))  # the last word of a clause
        )
    )?
    """,
    re.VERBOSE,
)


def with_fields(message: str) -> str:
    """
    >>> with_fields("Use --text-field content, or raise --max-rejects.")
    'Use "text_field": "content", or raise "max_rejects".'
    """
    return spell(_FLAG.sub(_as_field, message), as_json)


def _as_field(found: re.Match[str]) -> str:
    flag, value = found["flag"] or "", found["value"]
    name = _RENAMED.get(flag) or flag.removeprefix("--").removeprefix("no-").replace("-", "_")
    if name not in _TYPES:
        return found[0]
    if _TYPES[name] is bool:
        return f'"{name}": {json.dumps(not flag.startswith("--no-"))}{found[0].removeprefix(flag)}'
    if value is None:
        return f'"{name}"'
    key, is_pair, item = value.partition("=")
    given: Any = {key: item} if is_pair else value
    return f'"{name}": {value if re.fullmatch("[A-Z]+|[0-9]+", value) else json.dumps(given)}'
