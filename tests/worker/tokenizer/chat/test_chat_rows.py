"""The shapes in which people save chats all read as the same chat."""

import json
from datetime import datetime
from typing import Any

import pytest

from tests.support.chats import TOOLS, assistant, user
from tokenmill import Chat
from tokenmill.errors import InputError, LimitError
from tokenmill_worker.tokenizer.chat.messages import MAX_MESSAGES, read_messages
from tokenmill_worker.tokenizer.chat.rows import Plain, RowReader, is_thumbs_down
from tokenmill_worker.tokenizer.chat.skeleton import MAX_DEPTH, Skeleton

SYSTEM = {"role": "system", "content": "Be brief."}
MESSAGES = [SYSTEM, user("Hi"), assistant("Hello")]
FUNCTION = {"name": "get_weather", "arguments": {"city": "Oslo"}}


def read_chat(row: dict[str, Any], known: tuple[str, ...] = (), **options: Any) -> Chat:
    _, chat = RowReader(known, **options).read(row)
    assert isinstance(chat, Chat)
    return chat


def parts(text: str, key: str, **fields: Any) -> list[dict[str, Any]]:
    return [{"type": "text", key: text, **fields}]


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
        {"messages": MESSAGES, "images": [], "audios": "[]", "videos": None, "image": ""},
        {"messages": MESSAGES, "prompt": "Hi", "completion": "Hello", "chosen": None, "rejected": False},
        {"messages": [*MESSAGES[:2], assistant(None, refusal="Hello")]},
        {"instruction": "Hi", "input": "", "output": "Hello", "system": "Be brief.", "history": [], "messages": ""},
        {"instruction": None, "input": "Hi", "output": "Hello", "system": "Be brief.", "history": None},
        {"prompt": MESSAGES[:2], "completion": MESSAGES[2:]},
        {"prompt": json.dumps(MESSAGES[:2]), "completion": json.dumps(MESSAGES[2])},
        {"prompt": MESSAGES[:2], "completion": "Hello"},
        {"prompt": "Hi", "completion": MESSAGES[2:], "system": "Be brief."},
        {"prompt": MESSAGES[:2], "completion": MESSAGES},
        {"messages": MESSAGES[:2], "completion": "Hello"},
    ],
)
def test_one_chat_in_many_shapes(row: dict[str, Any]) -> None:
    assert read_chat(row) == Chat(MESSAGES)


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
    assert read_chat({"messages": MESSAGES, **fields}).tools == TOOLS


@pytest.mark.parametrize(
    "message",
    [
        assistant(None, tool_calls=[{"type": "function", "function": FUNCTION}]),
        {"role": "assistant", "tool_calls": json.dumps([FUNCTION])},
        assistant(None, function_call=FUNCTION),
        {"from": "function_call", "value": json.dumps(FUNCTION)},
        {"role": "tool_call", "content": json.dumps(FUNCTION)},
        {"role": "tool_call", "content": FUNCTION},
    ],
)
def test_calls_in_many_shapes(message: dict[str, Any]) -> None:
    expected = assistant(None, tool_calls=[{"type": "function", "function": FUNCTION}])
    assert read_chat({"messages": [message]}).messages == [expected]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_reaches_a_template_under_each_name(field: str) -> None:
    (message,) = read_chat({"messages": [assistant("a", **{field: "hm"})]}).messages
    assert message == assistant("a", reasoning_content="hm", reasoning="hm", thinking="hm")


def test_a_template_gets_the_fields_and_roles_that_it_knows() -> None:
    messages = [{"role": "developer", "content": "a", "mood": "calm", "other": 1}]
    assert read_chat({"messages": messages}, ("developer", "mood")).messages == [
        {"role": "developer", "content": "a", "mood": "calm"}
    ]


def test_a_result_that_is_not_text_becomes_json() -> None:
    (message,) = read_chat({"messages": [{"role": "tool", "content": {"é": [1]}}]}).messages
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
        ({"messages": [user(7.5)]}, "its content is neither a string nor a list of text parts"),
        ({"messages": [user([{"type": "image_url"}])]}, 'a content part of type "image_url"'),
        ({"messages": [assistant("a", reasoning_content=["b"])]}, "its reasoning is not a string"),
        ({"messages": [assistant("a", weight=0.5)]}, '"weight" is neither 0 nor 1'),
        ({"messages": [assistant("a", tool_calls=[{"function": {}}])]}, 'a tool call has no "name"'),
        ({"messages": MESSAGES, "tools": "[{"}, '"tools" is a string that is not JSON'),
        ({"messages": MESSAGES, "tools": [1]}, '"tools" is not a list of objects'),
        ({"messages": MESSAGES, "images": ["kite.jpg"]}, 'the row has "images"'),
        ({"instruction": "a", "output": "b", "audio": {}}, 'the row has "audio"'),
        ({"messages": [{**user("a"), "images": ["aGk="]}]}, 'message 1: it has "images"'),
        ({"messages": [{"role": "tool", "content": [{"type": "input_audio"}]}]}, 'part of type "input_audio"'),
        ({"messages": [{"role": "Bob", "content": "a"}]}, 'knows the role "Bob"'),
        ({"messages": [assistant("a", loss_scale=2)]}, '"loss_scale" is neither 0 nor 1'),
        ({"messages": [assistant("a", loss_mask=[0, 1])]}, '"loss_mask" is neither 0 nor 1'),
        ({"messages": [assistant("a", train_detail=[{"train": False}])]}, '"train_detail" picks out characters'),
        ({"messages": [assistant(parts("a", "text", train=False) + parts("b", "text"))]}, "only some of its parts"),
        ({"messages": [assistant("a", loss=False), {"role": "tool_call", "content": FUNCTION}]}, "only one of the two"),
        ({"instruction": "a", "output": ["b"]}, '"output" is not a string'),
        (
            {"instruction": "a", "output": "b", "history": ["a", "b"]},
            '"history" is not a list of [instruction, output]',
        ),
        ({"prompt": "a", "completion": 4}, "the answer is neither a string nor a list of messages"),
        ({"prompt": "a", "completion": "b", "system": "c"}, 'a plain prompt has no place for "system"'),
        ({"prompt": str(MESSAGES[:2]), "completion": "b"}, '"prompt" is a string that is not JSON'),
        ({"messages": MESSAGES, "rejected_response": "Bye"}, "Give answer='chosen' or answer='rejected'"),
        ({"messages": [*MESSAGES, user("?")], "chosen": "a", "rejected": None}, "Give answer="),
    ],
)
def test_a_bad_row_names_its_fault(row: dict[str, Any], reason: str) -> None:
    with pytest.raises(InputError) as raised:
        read_chat(row)
    assert reason in str(raised.value)


@pytest.mark.parametrize("key", ["text", "value", "content"])
def test_a_parts_text_under_each_name(key: str) -> None:
    assert read_chat({"messages": [user(parts("Hi", key))]}).messages == [user(parts("Hi", "text"))]


def test_a_whole_number_is_its_digits() -> None:
    assert read_chat({"messages": [assistant(4)]}).messages == [assistant("4")]


def test_parts_hold_reasoning_and_calls_too() -> None:
    content = [{"type": "reasoning", "value": "hm"}, {"type": "tool_call", "value": json.dumps(FUNCTION)}]
    expected = read_chat({"messages": [assistant("", thinking="hm", tool_calls=[FUNCTION])]})
    assert read_chat({"messages": [assistant(content)]}) == expected


def test_alpacas_history_is_learnt_and_its_input_follows_the_instruction() -> None:
    row = {"instruction": "Add.", "input": "2 and 2", "output": 4, "history": '[["Hi", "Hello"]]'}
    assert RowReader().read(row) == ("alpaca", Chat([*MESSAGES[1:], user("Add.\n2 and 2"), assistant("4")]))


@pytest.mark.parametrize("flag", ["weight", "loss", "loss_weight", "loss_mask", "loss_scale", "train", "training"])
@pytest.mark.parametrize(("no", "yes"), [(False, True), (0, 1), (0.0, 1.0), ("false", "True"), (0, None)])
def test_flags(flag: str, no: Any, yes: Any) -> None:
    skipped, learnt = assistant("a", weight=0), assistant("a")
    given = [assistant("a", **{flag: no}), assistant("a", **{flag: yes}), {**user("a"), flag: 0.5}]
    given += [assistant("a", masked=yes or True), assistant("a", masked=no, **{flag: yes})]
    assert read_chat({"messages": given}, (flag,)).messages == [skipped, learnt, user("a"), skipped, learnt]
    assert read_chat({"messages": [assistant(parts("a", "text", **{flag: no}))]}).messages[0]["weight"] == 0


def test_text_and_the_calls_after_it_are_one_turn() -> None:
    call, result = {"role": "tool_call", "content": FUNCTION}, {"role": "tool_response", "content": "4"}
    given = [assistant("Wait."), call, assistant(None, tool_calls=[FUNCTION]), result, call, assistant("Done.")]
    calls = [{"type": "function", "function": FUNCTION}]
    assert read_chat({"messages": given}).messages == [
        assistant("Wait.", tool_calls=calls * 2),
        {"role": "tool", "content": "4"},
        assistant(None, tool_calls=calls),
        assistant("Done."),
    ]
    assert given[0] == assistant("Wait.")


def test_a_prompt_may_have_any_role() -> None:
    messages = [{"role": "narrator", "content": "Night."}]
    assert read_messages(messages, (), training=False) == messages
    assert read_messages(messages, ("narrator",), training=True) == messages


ASKED = [user("Hi"), assistant("Hello"), user("2+2?")]
GOOD, BAD = assistant("4"), assistant("5")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": ASKED, "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": json.dumps(ASKED), "chosen": json.dumps([GOOD]), "rejected": json.dumps([BAD])},
        {"chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD]},
        {"prompt": "Hi", "chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD], "messages": [*ASKED, GOOD]},
        {"prompt": ASKED, "chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD]},
        {"conversations": ASKED, "chosen": GOOD, "rejected": BAD},
        {"messages": ASKED, "chosen": "4", "rejected": "5"},
        {"chosen_messages": [*ASKED, GOOD], "rejected_messages": [*ASKED, BAD]},
        {"instruction": "2+2?", "history": [["Hi", "Hello"]], "chosen": "4", "rejected": "5"},
        {"question": "2+2?", "history": [["Hi", "Hello"]], "chosen": "4", "rejected": "5"},
        {"messages": [*ASKED, GOOD], "rejected_response": "5"},
        {"messages": [*ASKED, GOOD], "rejected_messages": [*ASKED, BAD]},
        {"messages": [*ASKED, GOOD], "chosen": "4", "rejected": "5"},
        {"input": {"messages": ASKED}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
    ],
)
@pytest.mark.parametrize(("answer", "last"), [("chosen", GOOD), ("rejected", BAD)])
def test_a_preference_row_learns_only_its_answer(row: dict[str, Any], answer: str, last: dict[str, Any]) -> None:
    expected = Chat([user("Hi"), assistant("Hello", weight=0), user("2+2?"), last])
    assert RowReader(answer=answer).read(row) == ("preference", expected)


def test_whole_chats_are_learnt_from_the_turn_where_they_differ() -> None:
    def weights(chosen: list[Any], rejected: list[Any]) -> list[int]:
        messages = read_chat({"chosen": chosen, "rejected": rejected}, answer="chosen").messages
        return [message.get("weight", 1) for message in messages if message["role"] == "assistant"]

    assert weights([*ASKED, GOOD, *ASKED, GOOD], [*ASKED, BAD]) == [0, 1, 1, 1]
    assert weights([*ASKED, GOOD], [*ASKED, GOOD]) == [0, 1]
    assert weights([*ASKED, GOOD, {"role": "tool_call", "content": FUNCTION}], [*ASKED, GOOD]) == [0, 1]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Sky:", "completion": " blue"},
        {"prompt": "Sky:", "chosen": " blue", "rejected": " green"},
        {"chosen": "Sky: blue", "rejected": "Sky: green"},
    ],
)
def test_strings_are_plain(row: dict[str, Any]) -> None:
    assert RowReader(answer="chosen").read(row)[1] == Plain("Sky:", " blue")


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected"),
    [
        ("\n\nHuman: A fruit?\n\nAssistant:", " Plums.", " Please stop."),
        ("\n\nHuman: A fruit?\n\nAssistant:", " A fig.", " A fig. Or a rock."),
        ("Human: Hi\nAssistant: Hello\nHuman: Well?\nAssistant:", " I think so.", " I think not."),
        ("### Instruction:\nAdd.\n\n### Response:", "\nAnswer: 4", "\nAnswer: 5"),
        ("User: Hi\nBob: Good", " morning", " morrow"),
        ("A fruit is a", " plum", " plumber"),
        ("I", " don't", " don"),
        ("Un", " cafe\u0301", " cafe"),
        ("2+2=", "41", "42"),
        ("天是", "蓝的", "绿的"),
        ("하늘은", " 파랗다", " 파랗지"),
    ],
)
def test_an_implicit_prompt_ends_at_a_turn_or_between_words(prompt: str, chosen: str, rejected: str) -> None:
    row = {"chosen": prompt + chosen, "rejected": prompt + rejected}
    assert RowReader(answer="chosen").read(row)[1] == Plain(prompt, chosen)
    assert RowReader(answer="rejected").read(row)[1] == Plain(prompt, rejected)


@pytest.mark.parametrize(
    ("row", "options", "reason"),
    [
        ({"task": "a", "chosen": "b", "rejected": "c"}, {"answer": "chosen"}, 'the row has no "prompt"'),
        ({"task": "a", "chosen": GOOD, "rejected": BAD}, {"answer": "chosen"}, 'an answer but no "prompt"'),
        ({"prompt": ASKED, "chosen": GOOD}, {"answer": "rejected"}, "the row has no rejected answer"),
        ({"messages": MESSAGES}, {"answer": "rejected"}, 'the row has no "rejected" answer'),
        ({"messages": MESSAGES}, {"messages_field": "talk"}, 'no field "talk" (found "messages")'),
        ({"talk": ASKED, "chosen": GOOD, "rejected": BAD}, {"messages_field": "talk"}, "Give answer="),
    ],
)
def test_a_row_that_does_not_fit_the_options(row: dict[str, Any], options: dict[str, str], reason: str) -> None:
    with pytest.raises(InputError) as raised:
        RowReader((), **options).read(row)
    assert reason in str(raised.value)


def test_a_completion_that_spells_a_chat_is_text() -> None:
    spelled = json.dumps(MESSAGES)
    assert RowReader().read({"prompt": "Write a chat.", "completion": spelled})[1] == Plain("Write a chat.", spelled)
    assert read_chat({"prompt": [user("Write a chat.")], "completion": spelled}).messages[1] == assistant(spelled)


def test_any_field_may_hold_the_messages() -> None:
    row = {"messages": ASKED, "log": {"turns": MESSAGES}, "chosen": MESSAGES, "rejected": [*ASKED, BAD]}
    assert read_chat(row, messages_field="log.turns") == read_chat(row, messages_field="chosen") == Chat(MESSAGES)


def test_a_system_prompt_is_never_left_out_for_its_type() -> None:
    row = {"messages": MESSAGES[1:], "system": parts("Be brief.", "text")}
    assert read_chat(row).messages[0] == {"role": "system", "content": parts("Be brief.", "text")}
    assert read_chat(row | {"system": float("nan")}) == Chat(MESSAGES[1:])
    with pytest.raises(InputError, match='"system" is neither a string nor a list'):
        read_chat(row | {"system": {"text": "Be brief."}})


def test_thumbs() -> None:
    assert all(map(is_thumbs_down, [{"label": False}, {"label": "False"}, {"kto_tag": False}, {"kto_tag": 0}]))
    assert not any(map(is_thumbs_down, [{}, {"label": True}, {"label": None}, {"label": "math"}, {"label": 1}]))
    with pytest.raises(InputError, match="a bad answer or be the number of a class"):
        is_thumbs_down({"label": 0})


def test_limits() -> None:
    assert len(read_chat({"messages": [user("a")] * MAX_MESSAGES}).messages) == MAX_MESSAGES
    with pytest.raises(LimitError, match="past the limit of 10,000"):
        read_chat({"messages": [user("a")] * (MAX_MESSAGES + 1)})
    tool: dict[str, Any] = {}
    for _ in range(MAX_DEPTH):
        tool = {"a": tool}
    with pytest.raises(LimitError, match="nested past the limit of 100 levels"):
        Skeleton(Chat(MESSAGES, [tool]), {}, str, None)
