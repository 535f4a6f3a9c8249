"""How a message names an option: the command line says `--max-length`, Python `max_length`, and HTTP `"max_length"`.

A message holds each option as a mark, which `option` makes. A mark is plain text, so it passes through f-strings,
sockets and Redis. The interface that shows the message spells the marks in its own way.

>>> message = f"Use {option('text_field', 'content')}."
>>> spell(message, as_argument), spell(message, as_json)
("Use text_field='content'.", 'Use "text_field": "content".')
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

# Unicode sets these two code points aside for a program's own use.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"


class Mention(NamedTuple):
    """An option by its field's name. The value is `None` where a message names the option alone."""

    field: str
    value: Any


Spelling = Callable[[Mention], str]


def option(field: str, value: object = None) -> str:
    """The mark that stands for an option in a message."""
    return f"{_OPEN}{json.dumps([field, value])}{_CLOSE}"


def mentions(message: str) -> list[Mention]:
    return [part for part in _parts(message) if isinstance(part, Mention)]


def spell(message: str, spelling: Spelling) -> str:
    return "".join(spelling(part) if isinstance(part, Mention) else part for part in _parts(message))


def as_argument(mention: Mention) -> str:
    return mention.field if mention.value is None else f"{mention.field}={mention.value!r}"


def as_json(mention: Mention) -> str:
    name = f'"{mention.field}"'
    return name if mention.value is None else f"{name}: {json.dumps(mention.value, ensure_ascii=False)}"


def _parts(message: str) -> Iterator[str | Mention]:
    before, *marked = message.split(_OPEN)
    yield before
    for part in marked:
        inside, closed, after = part.partition(_CLOSE)
        mention = _read_mark(inside) if closed else None
        # A user's text may hold the same code points. It stays as it is.
        yield from (mention, after) if mention else (_OPEN + part,)


def _read_mark(inside: str) -> Mention | None:
    try:
        match json.loads(inside):
            case [str(field), value] if field.isidentifier():
                return Mention(field, value)
    except (ValueError, RecursionError):
        pass
    return None
