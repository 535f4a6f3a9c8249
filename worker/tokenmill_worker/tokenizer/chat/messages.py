"""Brings messages and tools, as any trainer's format has them, into the one form that templates take: OpenAI's."""

import json
from collections.abc import Container
from typing import Any

from tokenmill.errors import InputError, LimitError

Message = dict[str, Any]

MAX_MESSAGES = 10_000
# Templates disagree on the name, so a message carries its reasoning under each.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_MEDIA_FIELDS = frozenset(("image", "images", "image_url", "audio", "audios", "video", "videos"))

# A message with this role holds only calls, which are the assistant's.
_CALL = "function_call"
_ROLES = {
    **{role: role for role in ("system", "developer")},
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing"), "assistant"),
    **dict.fromkeys((_CALL, "tool_call"), _CALL),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "tool_response", "ipython"), "tool"),
}
# The value with which each flag says that a turn is not to be learnt.
_FLAGS = {
    **dict.fromkeys(("weight", "loss", "loss_weight", "loss_mask", "loss_scale", "train", "training"), False),
    "masked": True,
}
_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
# Axolotl's lists of the character ranges to learn.
_RANGE_FIELDS = frozenset(("train_detail", "training_detail", "reasoning_training_detail"))
_PART_KINDS = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), "text"),
    **dict.fromkeys(("reasoning", "thinking"), "reasoning"),
    "tool_call": "call",
}
_KEPT_FIELDS = frozenset(("name", "tool_call_id"))
_READ_FIELDS = frozenset(("role", "from", "content", "value", "tool_calls", _CALL, *_FLAGS, *REASONING_FIELDS))


def read_messages(given: list[Any], known: Container[str], *, training: bool, learn_from: int = 0) -> list[Message]:
    """`known` holds the names that the template spells; a message's other fields are left out.

    `content` is a string, a list of text parts, or None. A call's `arguments` are left as they came.
    An assistant's turn has a `weight` of 0 if a flag says so, or if it ends before `given[learn_from]`.
    """
    if not given:
        raise InputError("the chat has no messages")
    if len(given) > MAX_MESSAGES:
        raise LimitError(f"the chat has {len(given):,} messages, past the limit of {MAX_MESSAGES:,}")
    read: list[Message] = []
    prompt_length = 0
    for index, item in enumerate(given):
        try:
            message = _message(item, known, training)
            if "tool_calls" in message and read and (training or role_of(item) == _CALL) and _joins(read[-1], message):
                message["tool_calls"][:0] = read[-1].get("tool_calls", ())
                message = {**read.pop(), "tool_calls": message["tool_calls"]}
        except InputError as error:
            raise InputError(f"message {index + 1}: {error.message}") from None
        if index <= learn_from:
            prompt_length = len(read) + (index < learn_from)
        read.append(message)
    for message in read[:prompt_length]:
        if message["role"] == "assistant":
            message["weight"] = 0
    return read


def role_of(message: Any) -> str | None:
    role = (message.get("role") or message.get("from")) if isinstance(message, dict) else None
    return (_ROLES.get(role) or _ROLES.get(role.strip().lower(), role)) if isinstance(role, str) else None


def text_of(message: Message) -> str:
    content = message["content"] or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def parse_json(value: Any, what: str) -> Any:
    """Columnar files and OpenAI's API hold some JSON inside strings."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is a string that is not JSON ({error})") from None


def refuse_media(given: dict[str, Any], subject: str) -> None:
    for field in given:
        # Parquet's images arrive without their bytes, as empty objects.
        if field in _MEDIA_FIELDS and given[field] not in (None, False, "", [], "[]"):
            raise InputError(f'{subject} has "{field}", and only text can be tokenized')


def _joins(turn: Message, calls: Message) -> bool:
    """Whether `calls` belongs to the turn before it, as it does if it holds nothing else."""
    if not turn["role"] == calls["role"] == "assistant" or calls["content"] or calls.get("reasoning"):
        return False
    if turn.get("weight") != calls.get("weight"):
        raise InputError("it is one turn with the message before it, but only one of the two is to be learnt")
    return True


def simple_message(given: Any) -> Message | None:
    """A copy of a message that is already as a template takes it, as most are."""
    if isinstance(given, dict) and len(given) == 2:
        role, content = given.get("role"), given.get("content")
        if type(content) is str and role in ("user", "assistant", "system"):
            return {"role": role, "content": content}
    return None


def _message(given: Any, known: Container[str], training: bool) -> Message:
    if simple := simple_message(given):
        return simple
    if not isinstance(given, dict):
        raise InputError('it is not an object with a "role" and a "content"')
    content = given.get("content")
    if (role := role_of(given)) is None:
        raise InputError('it has no "role" or "from" that is a string')
    if role == "developer" and role not in known:
        role = "system"
    elif training and role not in _ROLES and role not in known:
        raise InputError(
            f"neither tokenmill nor the chat template knows the role {json.dumps(role[:40])}. "
            "Rename it to system, user, assistant or tool"
        )
    if content is None:
        content = given.get("value")
    if role == _CALL:
        given, role, content = {**given, "tool_calls": given.get("tool_calls") or content}, "assistant", None
    elif content is None:
        content = given.get("refusal")
    elif type(content) is int:
        # Where contents differ in type, `datasets` stores the text "4" as a number.
        content = str(content)
    elif not isinstance(content, str):
        content, fields = _content(content, role)
        given = {**given, **{name: value for name, value in fields.items() if value}}
    message = {"role": role, "content": content}
    if len(given) > 2 or content is None:
        message.update(_other_fields(given, role, known))
        if content is None and not (
            given.keys() & {"content", "value"} or message.keys() & {"tool_calls", "reasoning"}
        ):
            raise InputError('it has no "content" or "value"')
    return message


def _content(content: Any, role: str) -> tuple[str | list[dict[str, str]], Message]:
    """Content that is not a string, and the fields of the message that its parts stand for."""
    if not isinstance(content, list):
        if role != "tool":
            raise InputError("its content is neither a string nor a list of text parts")
        return json.dumps(content, ensure_ascii=False, default=str), {}
    found: dict[str, list[Any]] = {"text": [], "reasoning": [], "call": []}
    for part in content:
        name = str(part.get("type", "")) if isinstance(part, dict) else ""
        kind = _PART_KINDS.get(name)
        value = kind and next((part[key] for key in ("text", "value", "content", name) if part.get(key) is not None), 0)
        if (
            kind
            and (role == "assistant" or kind == "text")
            and isinstance(value, str | dict if kind == "call" else str)
        ):
            found[kind].append(value)
        elif role == "tool" and _MEDIA_FIELDS.isdisjoint(name.split("_")):
            return json.dumps(content, ensure_ascii=False, default=str), {}
        elif name and not kind:
            raise InputError(f"it has a content part of type {json.dumps(name[:40])}; only text can be tokenized")
        else:
            raise InputError("its content is neither a string nor a list of text parts")
    skipped = set(map(_is_skipped, content)) if role == "assistant" else set()
    if len(skipped) > 1:
        raise InputError("only some of its parts are to be learnt, and a turn is learnt whole or not at all")
    fields = {
        REASONING_FIELDS[0]: "\n".join(found["reasoning"]),
        "tool_calls": [parse_json(call, "the tool call") for call in found["call"]],
        "masked": True in skipped,
    }
    return [{"type": "text", "text": text} for text in found["text"]] or "", fields


def _other_fields(given: Message, role: str, known: Container[str]) -> Message:
    refuse_media(given, "it")
    # Parquet fills in null for each field that any other message has, and templates test whether a field is there.
    fields = {
        name: value
        for name, value in given.items()
        if value is not None and name not in _READ_FIELDS and (name in _KEPT_FIELDS or name in known)
    }
    thoughts = [given[name] for name in REASONING_FIELDS if given.get(name) is not None]
    if not all(isinstance(thought, str) for thought in thoughts):
        raise InputError("its reasoning is not a string")
    if thoughts:
        fields.update(dict.fromkeys(REASONING_FIELDS, next(filter(None, thoughts), "")))
    if calls := _calls(given.get("tool_calls") or given.get(_CALL) or []):
        fields["tool_calls"] = calls
    if role == "assistant" and _is_skipped(given):
        fields["weight"] = 0
    return fields


def _is_skipped(given: Message) -> bool:
    """Whether any flag of an assistant's message, or of one of its parts, says not to learn it."""
    skipped = False
    for name, value in given.items():
        if name in _FLAGS and value is not None:
            if (truth := _TRUTHS.get(str(value).lower())) is None:
                raise InputError(f'its "{name}" is neither 0 nor 1, and a turn is learnt fully or not at all')
            skipped |= truth == _FLAGS[name]
        elif name in _RANGE_FIELDS and value:
            raise InputError(f'its "{name}" picks out characters, and a turn is learnt whole or not at all')
    return skipped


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


def read_tools(given: Any) -> list[dict[str, Any]] | None:
    if not given:
        return None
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
