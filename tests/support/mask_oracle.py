"""A slow, obvious twin of the chat masks, which shares no code with them.

It plays the chat as a server would. For each assistant message it renders the prompt that the model would be given, and
takes what follows that prompt in the whole text, up to the token that ends the turn, for what the model writes.
Every text in the chat must be a word that occurs nowhere else.
"""

import json
import re
from itertools import product
from os.path import commonprefix
from typing import Any

from tests.support.chats import plain_render
from tokenmill_worker.tokenizer import ModelTokenizer

# Earlier turns of gpt-oss and Solar end with this, although it does not stop generation.
_SOFT_END = "<|end|>"


def expected_mask(model: ModelTokenizer, row: dict[str, Any], ids: list[int], header: str = "") -> list[int]:
    """`header` is what the template writes before an answer although its prompt does not."""
    pieces = [model.vocabulary.piece(token) for token in ids]
    text = b"".join(pieces).decode()
    source, tools = model.chat_templates["default"], row.get("tools")
    ends = [_SOFT_END, *(model.vocabulary.piece(token).decode() for token in model.vocabulary.end_of_generation)]
    messages = _form_that_gives(text, source, row, ends)
    written = bytearray(len(text.encode()))
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        before = messages[index - 1]["content"]
        prompt = (plain_render(source, messages[:index], tools, prompt=True) or "").rpartition(before)[2]
        position = text.rindex(before) + len(before)
        # Half a tag, such as the `<` of `<think>` against `</think>`, was not given.
        start = position + len(re.sub(r"<[^<>\s]*$", "", commonprefix([prompt, text[position:]])))  # noqa: RUF071
        start += len(header) if text.startswith(header, start) else 0
        last_word = message["content"] or json.loads(_as_string(message["tool_calls"][-1]))["city"]
        end = re.compile("|".join(map(re.escape, ends))).search(text, text.index(last_word))
        assert end, f"message {index} has no end"
        first, stop = len(text[:start].encode()), len(text[: end.end()].encode())
        written[first:stop] = b"\1" * (stop - first)
    mask, position = [], 0
    for piece in pieces:
        mask.append(int(any(written[position : position + len(piece)])))
        position += len(piece)
    return mask


def _form_that_gives(text: str, source: str, row: dict[str, Any], ends: list[str]) -> list[dict[str, Any]]:
    """The messages for which Jinja alone gives `text`, but for an end-of-turn token at its very end."""
    for parse, nothing in product((str, json.loads), (None, "")):
        messages = [_as_given(message, parse, nothing) for message in row["messages"]]
        rendered = plain_render(source, messages, row.get("tools"))
        if rendered and text.startswith(rendered) and text.removeprefix(rendered).strip() in ("", *ends):
            return messages
    raise AssertionError(f"Jinja does not render this from any form of the chat: {text!r}")


def _as_given(message: dict[str, Any], parse: Any, nothing: str | None) -> dict[str, Any]:
    if "reasoning_content" in message:
        return {**message, **dict.fromkeys(("reasoning", "thinking"), message["reasoning_content"])}
    if "tool_calls" not in message:
        return message
    calls = [{**it, "function": {**it["function"], "arguments": parse(_as_string(it))}} for it in message["tool_calls"]]
    return {**message, "content": nothing, "tool_calls": calls}


def _as_string(call: dict[str, Any]) -> str:
    arguments = call["function"]["arguments"]
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
