"""Rows that spell out what a template writes too, as Hermes' datasets do: the tools, and a result's tags."""

import re
from itertools import takewhile
from typing import Any

from tokenmill_worker.tokenizer.chat.messages import Message, text_of
from tokenmill_worker.tokenizer.chat.skeleton import printed_forms

Tool = dict[str, Any]


def function_of(tool: Tool) -> Tool:
    function = tool.get("function")
    return function if isinstance(function, dict) else tool


def unspelled_tools(tools: list[Tool] | None, messages: list[Message]) -> list[Tool] | None:
    """The tools that no message before the first answer defines."""
    if not tools:
        return None
    opening = "\n".join(map(text_of, takewhile(lambda message: message["role"] != "assistant", messages)))
    return [tool for tool in tools if not _defines(opening, function_of(tool))] or None


def _defines(text: str, function: Tool) -> bool:
    """Whether `text` has the function as JSON or as a Python dict. An example of a call is no definition."""
    fields = {key: value for key, value in function.items() if value is not None}
    strings = [value for value in fields.values() if isinstance(value, str)]
    return (
        isinstance(fields.get("name"), str)
        and all(_is_quoted(key, text) for key in fields.keys() & {"name", "description", "parameters"})
        and all(_is_quoted(string, text) for string in strings)
    )


def _is_quoted(string: str, text: str) -> bool:
    return any(f"{quote}{form}{quote}" in text for quote in "\"'" for form in printed_forms(string))


def without_result_tags(messages: list[Message], tag: str | None) -> list[Message]:
    """Take off the `<tag>` and `</tag>` that the template puts around a result. Several in one become several."""
    if tag is None:
        return messages
    return [
        each for message in messages for each in (_results(message, tag) if message["role"] == "tool" else [message])
    ]


def _results(message: Message, tag: str) -> list[Message]:
    opening, closing, text = f"<{tag}>", f"</{tag}>", text_of(message).strip()
    if not (text.startswith(opening) and text.endswith(closing)):
        return [message]
    results = re.split(rf"{closing}\s*{opening}", text[len(opening) : -len(closing)])
    return [{**message, "content": result.removeprefix("\n").removesuffix("\n")} for result in results]
