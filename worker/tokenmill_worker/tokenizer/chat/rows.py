"""Reads a chat from an input row: OpenAI's `messages` or ShareGPT's `conversations`."""

import json
from collections.abc import Container
from typing import Any

from tokenmill.documents import Chat
from tokenmill.errors import InputError, LimitError

Message = dict[str, Any]

MAX_MESSAGES = 10_000
# Templates disagree on the name, so a message carries its reasoning under each.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")

_ROLES = {
    **{role: role for role in ("system", "developer", "function_call")},
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_KEPT_FIELDS = frozenset(("name", "tool_call_id"))
_READ_FIELDS = frozenset(("role", "from", "content", "value", "tool_calls", "function_call", "weight"))


def read_chat(row: Chat | dict[str, Any], wanted: Container[str]) -> Chat:
    """The chat in one shape. `wanted` holds the names that the template knows; a message's other fields are left out.

    `content` is a string, a list of text parts, or None. A tool call's `arguments` are left as they came.
    """
    messages: Any
    tools: Any
    if isinstance(row, Chat):
        messages, tools, system, prompt = row.messages, row.tools, None, row.add_generation_prompt
    else:
        messages, tools, system, prompt = (
            _messages(row),
            row.get("tools") or row.get("functions"),
            row.get("system"),
            False,
        )
    if not messages:
        raise InputError("the chat has no messages")
    if len(messages) > MAX_MESSAGES:
        raise LimitError(f"the chat has {len(messages):,} messages, past the limit of {MAX_MESSAGES:,}")
    read = []
    for number, message in enumerate(messages, 1):
        try:
            read.append(_message(message, wanted))
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
    if system and isinstance(system, str) and read[0]["role"] != "system":
        read.insert(0, {"role": "system", "content": system})
    return Chat(read, _tools(tools) if tools else None, prompt)


def parse_json(value: Any, what: str) -> Any:
    """Columnar files and OpenAI's API hold some JSON inside strings."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is a string that is not JSON ({error})") from None


def _messages(row: dict[str, Any]) -> list[Any]:
    for field in ("messages", "conversations", "conversation"):
        if row.get(field) is not None:
            messages = parse_json(row[field], f'"{field}"')
            if not isinstance(messages, list):
                raise InputError(f'"{field}" is not a list of messages')
            return messages
    found = ", ".join(json.dumps(name) for name, value in list(row.items())[:10] if value is not None) or "no fields"
    raise InputError(f'no field "messages" or "conversations" (found {found})')


def _message(given: Any, wanted: Container[str]) -> Message:
    if not isinstance(given, dict):
        raise InputError('it is not an object with a "role" and a "content"')
    role = given.get("role") or given.get("from")
    if not isinstance(role, str):
        raise InputError('it has no "role" or "from" that is a string')
    role = _ROLES.get(role) or _ROLES.get(role.strip().lower(), role)
    if role == "developer" and role not in wanted:
        role = "system"
    content = given.get("content")
    if content is None:
        content = given.get("value")
    if role == "function_call":
        given, role, content = {**given, "tool_calls": content}, "assistant", None
    message = {"role": role, "content": content if isinstance(content, str) else _content(content, role)}
    if len(given) > 2 or content is None:
        message.update(_other_fields(given, wanted))
        if content is None and not (
            given.keys() & {"content", "value"} or message.keys() & {"tool_calls", "reasoning"}
        ):
            raise InputError('it has no "content" or "value"')
    return message


def _content(content: Any, role: str) -> str | list[dict[str, str]] | None:
    if content is None:
        return None
    if isinstance(content, list) and all(map(_is_text, content)):
        return [{"type": "text", "text": part if isinstance(part, str) else part["text"]} for part in content] or ""
    if isinstance(content, list):
        part = next(part for part in content if not _is_text(part))
        kind = part.get("type") if isinstance(part, dict) else None
        if isinstance(kind, str) and (role != "tool" or kind.startswith("image")):
            raise InputError(f"it has a content part of type {json.dumps(kind[:40])}; only text can be tokenized")
    if role == "tool":
        return json.dumps(content, ensure_ascii=False, default=str)
    raise InputError("its content is neither a string nor a list of text parts")


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def _other_fields(given: Message, wanted: Container[str]) -> Message:
    # Parquet fills in null for each field that any other message has, and templates test whether a field is there.
    fields = {
        name: value
        for name, value in given.items()
        if value is not None and name not in _READ_FIELDS and name not in REASONING_FIELDS
        if name in _KEPT_FIELDS or name in wanted
    }
    thoughts = [given[name] for name in REASONING_FIELDS if given.get(name) is not None]
    if not all(isinstance(thought, str) for thought in thoughts):
        raise InputError("its reasoning is not a string")
    if thoughts:
        fields.update(dict.fromkeys(REASONING_FIELDS, next(filter(None, thoughts), "")))
    if calls := _calls(given.get("tool_calls") or given.get("function_call") or []):
        fields["tool_calls"] = calls
    if given.get("weight") not in (None, 0, 1):
        raise InputError('its "weight" is neither 0 nor 1')
    if given.get("weight") == 0:
        fields["weight"] = 0
    return fields


def _calls(given: Any) -> list[dict[str, Any]]:
    given = parse_json(given, "the tool call")
    calls = []
    for call in given if isinstance(given, list) else [given]:
        function = call.get("function") or call if isinstance(call, dict) else None
        if not isinstance(function, dict) or not function.get("name") or not isinstance(function["name"], str):
            raise InputError('a tool call has no "name"')
        arguments = function.get("arguments") or function.get("parameters") or {}
        identity = {"id": call["id"]} if call.get("id") is not None else {}
        calls.append({**identity, "type": "function", "function": {"name": function["name"], "arguments": arguments}})
    return calls


def _tools(given: Any) -> list[dict[str, Any]] | None:
    given = parse_json(given, '"tools"')
    if not isinstance(given, list):
        given = [given] if given else []
    tools = [parse_json(tool, "a tool") for tool in given]
    if not all(isinstance(tool, dict) for tool in tools):
        raise InputError('"tools" is not a list of objects')
    # ShareGPT and OpenAI's older `functions` leave out the wrapper that templates expect.
    return [
        {"type": "function", "function": tool} if "name" in tool and "function" not in tool else tool for tool in tools
    ] or None
