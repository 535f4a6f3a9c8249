"""The shapes in which people save chats all read as the same chat."""

import json
from datetime import datetime
from typing import Any

import pytest

from tests.support.chats import TOOLS, assistant, user
from tokenmill import Chat
from tokenmill.errors import InputError, LimitError
from tokenmill_worker.tokenizer.chat.rows import MAX_MESSAGES, read_chat
from tokenmill_worker.tokenizer.chat.skeleton import MAX_DEPTH, Skeleton

SYSTEM = {"role": "system", "content": "Be brief."}
MESSAGES = [SYSTEM, user("Hi"), assistant("Hello")]
FUNCTION = {"name": "get_weather", "arguments": {"city": "Oslo"}}


def share_gpt(*turns: tuple[str, str]) -> list[dict[str, str]]:
    return [{"from": speaker, "value": text} for speaker, text in turns]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": MESSAGES},
        {"messages": json.dumps(MESSAGES), "tools": ""},
        {"messages": None, "conversations": MESSAGES, "tools": "[]"},
        {"conversations": share_gpt(("system", "Be brief."), ("human", "Hi"), ("gpt", "Hello"))},
        {"conversations": share_gpt(("Human", "Hi"), ("Assistant ", "Hello")), "system": "Be brief."},
        {"messages": [{**message, "tool_calls": None, "name": None, "weight": None} for message in MESSAGES]},
        {"messages": [{**message, "tool_calls": [], "sent": datetime.min} for message in MESSAGES]},
        {"messages": [{**SYSTEM, "role": "developer"}, *MESSAGES[1:]]},
    ],
)
def test_one_chat_in_many_shapes(row: dict[str, Any]) -> None:
    assert read_chat(row, ()) == Chat(MESSAGES)


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": TOOLS},
        {"tools": json.dumps(TOOLS)},
        {"tools": [json.dumps(TOOLS[0])]},
        {"tools": json.dumps([TOOLS[0]["function"]])},
        {"functions": [TOOLS[0]["function"]]},
    ],
)
def test_tools_in_many_shapes(fields: dict[str, Any]) -> None:
    assert read_chat({"messages": MESSAGES, **fields}, ()).tools == TOOLS


@pytest.mark.parametrize(
    "message",
    [
        assistant(None, tool_calls=[{"type": "function", "function": FUNCTION}]),
        {"role": "assistant", "tool_calls": json.dumps([FUNCTION])},
        assistant(None, function_call=FUNCTION),
        {"from": "function_call", "value": json.dumps(FUNCTION)},
    ],
)
def test_calls_in_many_shapes(message: dict[str, Any]) -> None:
    expected = assistant(None, tool_calls=[{"type": "function", "function": FUNCTION}])
    assert read_chat({"messages": [message]}, ()).messages == [expected]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_reaches_a_template_under_each_name(field: str) -> None:
    (message,) = read_chat({"messages": [assistant("a", **{field: "hm"})]}, ()).messages
    assert message == assistant("a", reasoning_content="hm", reasoning="hm", thinking="hm")


def test_a_template_gets_the_fields_and_roles_that_it_knows() -> None:
    messages = [{"role": "developer", "content": "a", "mood": "calm", "other": 1}]
    assert read_chat({"messages": messages}, ("developer", "mood")).messages == [
        {"role": "developer", "content": "a", "mood": "calm"}
    ]


def test_a_result_that_is_not_text_becomes_json() -> None:
    (message,) = read_chat({"messages": [{"role": "tool", "content": {"é": [1]}}]}, ()).messages
    assert message["content"] == '{"é": [1]}'


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"text": "a", "id": 1}, 'no field "messages" or "conversations" (found "text", "id")'),
        ({"messages": []}, "the chat has no messages"),
        ({"messages": 3}, '"messages" is not a list of messages'),
        ({"messages": "[{'role': 'user'}]"}, '"messages" is a string that is not JSON'),
        ({"messages": ["Hi"]}, 'message 1: it is not an object with a "role" and a "content"'),
        ({"messages": [user("a"), {"content": "b"}]}, 'message 2: it has no "role"'),
        ({"messages": [{"role": "user", "text": "a"}]}, 'message 1: it has no "content" or "value"'),
        ({"messages": [user(7)]}, "its content is neither a string nor a list of text parts"),
        ({"messages": [user([{"type": "image_url"}])]}, 'a content part of type "image_url"'),
        ({"messages": [assistant("a", reasoning_content=["b"])]}, "its reasoning is not a string"),
        ({"messages": [assistant("a", weight=0.5)]}, '"weight" is neither 0 nor 1'),
        ({"messages": [assistant("a", tool_calls=[{"function": {}}])]}, 'a tool call has no "name"'),
        ({"messages": MESSAGES, "tools": "[{"}, '"tools" is a string that is not JSON'),
        ({"messages": MESSAGES, "tools": [1]}, '"tools" is not a list of objects'),
    ],
)
def test_a_bad_row_names_its_fault(row: dict[str, Any], reason: str) -> None:
    with pytest.raises(InputError) as raised:
        read_chat(row, ())
    assert reason in str(raised.value)


def test_limits() -> None:
    assert len(read_chat({"messages": [user("a")] * MAX_MESSAGES}, ()).messages) == MAX_MESSAGES
    with pytest.raises(LimitError, match="past the limit of 10,000"):
        read_chat({"messages": [user("a")] * (MAX_MESSAGES + 1)}, ())
    tool: dict[str, Any] = {}
    for _ in range(MAX_DEPTH):
        tool = {"a": tool}
    with pytest.raises(LimitError, match="nested past the limit of 100 levels"):
        Skeleton(Chat(MESSAGES, [tool]), {}, str, None)
