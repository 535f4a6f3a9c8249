"""A chat with numbered slots in place of users' text.

Rendered, a skeleton holds only what the template writes. If filling its slots gives exactly the text of the real chat,
then the origin of every byte of that text is known, however the template trims, splits or joins what it is given.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tokenmill.documents import Chat
from tokenmill.errors import InputError, LimitError
from tokenmill_worker.tokenizer.chat.messages import REASONING_FIELDS, Message

MAX_DEPTH = 100
# A slot has no letters, spaces or quotes, so it survives `upper`, `trim` and `tojson`.
SLOT = re.compile(r"\^@(\d{1,9})@\^")
# The owner of a slot that belongs to no one message, such as a tool's description.
SHARED = -1
# What a message or a value counts for in a chat's size, besides its text.
SIZE_OF_A_NODE = 10
_LONGEST_NAME = 128
ROLES = frozenset(("system", "developer", "user", "assistant", "tool"))
# What opens or closes reasoning, such as `<think>`, `[/THINK]` or `<channel|>`.
_THOUGHT_TAG = re.compile(r"[<\[][^<>\[\]\s]{0,20}(?:think|THINK|channel)[^<>\[\]\s]{0,20}[>\]]")


def slot(number: int) -> str:
    return f"^@{number}@^"


class Skeleton:
    """`shown` gives the form in which a name, key or id may stay in the skeleton, or None if it needs a slot.

    `needles` matches what the template may search a text for, such as `</think>`. That stays too, between slots.
    """

    def __init__(
        self,
        chat: Chat,
        variables: Mapping[str, Any],
        shown: Callable[[str], str | None],
        needles: re.Pattern[str] | None,
    ) -> None:
        self._shown = shown
        self._needles = needles
        self._shared: dict[str, str] = {}
        # Each slot's text, and the index of its message. Slot 0 is always empty: put after a name, it keeps the
        # template from joining that name to what follows.
        self.values = [""]
        self.owners = [SHARED]
        # The slots that a template may not leave out: the last of each content and argument.
        self.required: list[int] = []
        # By message, the answers that needles cut into pieces. A template must print each in one piece.
        self.answers: dict[int, list[str]] = {}
        self._nodes = len(chat.messages)
        self.messages = [self._message(message, index) for index, message in enumerate(chat.messages)]
        self.tools: list[Any] | None = self._data(chat.tools, SHARED, 0) if chat.tools else None
        self.variables = {name: self._data(value, SHARED, 0) for name, value in variables.items()}

    @property
    def size(self) -> int:
        """About the length of the chat in characters."""
        return sum(map(len, self.values)) + SIZE_OF_A_NODE * self._nodes

    def _message(self, message: Message, index: int) -> Message:
        role, content = message["role"], message["content"]
        if isinstance(content, str):
            content = self._content(content, role, index)
        elif content:
            content = [{"type": "text", "text": self._content(part["text"], role, index)} for part in content]
        hollow = {"role": role if role in ROLES else self._name(role), "content": content}
        if len(message) > 2:
            reasoning = self._text(message.get(REASONING_FIELDS[0], ""), index, required=False)
            for field, value in message.items():
                if field in REASONING_FIELDS:
                    hollow[field] = reasoning
                elif field == "tool_calls":
                    hollow[field] = [self._call(call, index) for call in value]
                elif field not in hollow:
                    hollow[field] = self._data(value, SHARED, 0)
        return hollow

    def _content(self, text: str, role: str, index: int) -> str:
        if text and len(text.strip()) == len(text) and not (self._needles and self._needles.search(text)):
            # The usual case of `_text`, which takes a good share of a short chat's time.
            self.required.append(len(self.values))
            return self._slot(text, index)
        if role != "assistant":
            # These slots show where the assistant's turns cannot be, so even an empty message takes one.
            return self._text(text, index, fence=index > 0 or role != "system")
        if self._needles is None:
            return self._text(text, index)
        start = _answer_start(text)
        hollow = self._text(text[:start], index, required=False), self._text(text[start:], index)
        self.answers.setdefault(index, []).append(hollow[1])
        return "".join(hollow)

    def _call(self, call: dict[str, Any], index: int) -> dict[str, Any]:
        arguments = call["function"]["arguments"]
        function = {
            "name": self._name(call["function"]["name"]),
            "arguments": arguments if arguments == "{}" else self._data(arguments, index, 0),
        }
        return {key: function if key == "function" else self._data(value, SHARED, 0) for key, value in call.items()}

    def _data(self, value: Any, owner: int, depth: int) -> Any:
        self._nodes += 1
        if isinstance(value, str):
            return self._name(value) if owner == SHARED else self._text(value, owner)
        if depth > MAX_DEPTH:
            raise LimitError(f"the chat is nested past the limit of {MAX_DEPTH} levels")
        if isinstance(value, dict):
            return {self._name(str(key)): self._data(item, owner, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._data(item, owner, depth + 1) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        raise InputError(f"the chat holds a value of type {type(value).__name__}, which JSON does not have")

    def _name(self, name: str) -> str:
        """Templates compare names, so equal ones stay equal."""
        shown = self._shown(name) if len(name) <= _LONGEST_NAME else None
        if shown is None and (shown := self._shared.get(name)) is None:
            shown = self._shared[name] = self._text(name, SHARED, required=False)
        return shown

    def _text(self, text: str, owner: int, *, required: bool = True, fence: bool = False) -> str:
        if not (text or fence):
            return text
        first = len(self.values)
        if self._needles is None:
            hollow = self._stretch(text, owner)
        else:
            pieces = self._needles.split(text)
            pieces[::2] = [self._stretch(piece, owner) for piece in pieces[::2]]
            hollow = "".join(pieces)
        if len(self.values) == first:
            return hollow + self._slot("", owner) if fence else hollow
        if required:
            self.required.append(len(self.values) - 1)
        return hollow

    def _stretch(self, text: str, owner: int) -> str:
        """The spaces at each end stay outside the slot, for the template to trim."""
        core = text.strip()
        if not core:
            return text
        if len(core) == len(text):
            return self._slot(core, owner)
        start = len(text) - len(text.lstrip())
        return text[:start] + self._slot(core, owner) + text[start + len(core) :]

    def _slot(self, value: str, owner: int) -> str:
        self.values.append(value)
        self.owners.append(owner)
        return slot(len(self.values) - 1)


def _answer_start(content: str) -> int:
    """Where the reasoning at the start of an assistant's content ends, which a template may move or leave out."""
    if opening := _THOUGHT_TAG.match(content, len(content) - len(content.lstrip())):
        closing = _THOUGHT_TAG.search(content, opening.end())
        return closing.end() if closing else 0
    # Where the prompt supplies `<think>`, the content has only the closing tag, on a line of its own.
    thought, tag, _ = content.partition("\n</think>\n")
    return len(thought + tag) if tag and "<think>" not in thought else 0


def fill(literals: list[str], values: list[str], text: str) -> list[str] | None:
    """Cut `text` into the literals and, between them, the values as printed. None if it is anything else."""
    parts = [""] * (2 * len(literals) - 1)
    parts[::2] = literals
    parts[1::2] = values
    if "".join(parts) == text:
        return parts
    position = len(literals[0])
    for index in range(1, len(parts), 2):
        after = parts[index + 1]
        printed = next((form for form in printed_forms(parts[index]) if text.startswith(form + after, position)), None)
        if printed is None:
            return None
        parts[index] = printed
        position += len(printed) + len(after)
    return parts if "".join(parts) == text else None


def printed_forms(value: str) -> Iterator[str]:
    """The ways in which templates print a value."""
    yield value
    yield json.dumps(value, ensure_ascii=False)[1:-1]
    yield json.dumps(value)[1:-1]
    yield repr(value)[1:-1]
    yield value.upper()


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of `texts` at the leftmost place, as group 1."""
    ordered = sorted(set(filter(None, texts)), key=lambda text: (-len(text), text))
    return re.compile(f"({'|'.join(map(re.escape, ordered)) or '(?!)'})")
