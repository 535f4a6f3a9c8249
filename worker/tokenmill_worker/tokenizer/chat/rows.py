"""Tells which shape an input row has, and so what of it is the prompt and what is to be learnt."""

import json
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tokenmill.documents import Chat
from tokenmill.errors import InputError
from tokenmill.wording import option
from tokenmill_worker.tokenizer.chat.messages import (
    Message,
    parse_json,
    read_messages,
    read_tools,
    refuse_media,
    role_of,
)
from tokenmill_worker.tokenizer.chat.prompts import implicit_prompt, shared_length

Row = dict[str, Any]
Shape = Literal["messages", "conversations", "alpaca", "completion", "preference"]

_MESSAGES_FIELDS = ("messages", "conversations", "conversation")
# As TRL, LLaMA-Factory, Argilla with ms-swift, and OpenAI name the two answers of a preference row.
_CHOSEN_FIELDS = ("chosen", "chosen_messages", "chosen_response", "preferred_output")
_REJECTED_FIELDS = ("rejected", "rejected_messages", "rejected_response", "non_preferred_output")
_ANSWER_FIELDS = frozenset((*_CHOSEN_FIELDS, *_REJECTED_FIELDS))
# Messages that were saved into a string, as in a CSV cell. Python's quotes match too, so that they are refused.
_SAVED_MESSAGES = re.compile(r"""\[?\s*\{.*?["'](role|from)["']: ?["'](system|user|human|assistant|gpt)["']""", re.S)


class Plain(NamedTuple):
    """Two texts that are joined with no template."""

    prompt: str
    completion: str


class _Parts(NamedTuple):
    messages: list[Any]
    # The messages before this one are the prompt.
    learn_from: int = 0


def is_thumbs_down(row: Row) -> bool:
    for field in ("label", "kto_tag"):
        # A CSV cell holds the word.
        label = str(row[field]).lower() if field in row else ""
        if label == "false" or (field == "kto_tag" and label in ("0", "0.0")):
            return True
        if label in ("0", "0.0"):
            raise InputError(
                'its "label" is 0, which may mean a bad answer or be the number of a class. '
                "Make it false to drop the row, or rename the field"
            )
    return False


@dataclass(frozen=True, slots=True)
class RowReader:
    """`known` holds the names that the template spells. The others are the options of those names."""

    known: Container[str] = ()
    answer: str | None = None
    messages_field: str | None = None

    def read(self, row: Row) -> tuple[Shape, Chat | Plain]:
        refuse_media(row, "the row")
        if "preferred_output" in row and isinstance(row.get("input"), dict):
            # OpenAI's preference rows keep their messages and tools one level down.
            row = {**row, **row["input"]}
        shape, parts = self._parts(row)
        if self.answer == "rejected" and shape != "preference":
            raise InputError(f'the row has no "rejected" answer. Leave out {option("answer")}')
        tools = read_tools(row.get("tools") or row.get("functions"))
        # pandas writes NaN where a row has none.
        system = None if isinstance(row.get("system"), float) else row.get("system")
        if isinstance(parts, Plain):
            if system or tools:
                field = "system" if system else "tools"
                raise InputError(f'a plain prompt has no place for "{field}". Make the prompt a list of messages')
            return shape, parts
        messages = read_messages(parts.messages, self.known, training=True, learn_from=parts.learn_from)
        if system and messages[0]["role"] != "system":
            messages.insert(0, _system_message(system))
        return shape, Chat(messages, tools)

    def _parts(self, row: Row) -> tuple[Shape, _Parts | Plain]:
        field, messages = self._messages(row)
        is_answered = _is_answered(messages)
        # To name a column of whole chats is to choose it over any answers beside it.
        is_named = self.messages_field and is_answered and not self.answer
        if not (_ANSWER_FIELDS.isdisjoint(row) or is_named):
            chosen, rejected = _answer(row, _CHOSEN_FIELDS), _answer(row, _REJECTED_FIELDS)
            if chosen is not None or rejected is not None:
                return "preference", self._preference(row, messages, chosen, rejected)
        if not is_answered and row.get("completion") is not None and (prompt := messages or _prompt(row)) is not None:
            # A completion may be about chats. It is taken for saved messages only if the prompt was saved so too.
            is_saved = isinstance(prompt, list) and isinstance(row.get(field or "prompt"), str)
            completion = row["completion"]
            if is_saved or isinstance(completion, dict):
                completion = _saved(row, "completion")
            return "completion", _joined(prompt, completion, prompt)
        if field:
            return "conversations" if field in _MESSAGES_FIELDS[1:] else "messages", _Parts(messages)
        if row.get("output") is not None and (asked := _instruction(row)):
            return "alpaca", _Parts([*asked, {"role": "assistant", "content": _string(row, "output")}])
        raise InputError(
            f'no field "messages" or "conversations" (found {_found(row)}), and no "instruction" with "output", '
            '"prompt" with "completion" or "chosen" with "rejected". '
            f"Name a field of messages with {option('messages_field')}"
        )

    def _messages(self, row: Row) -> tuple[str | None, list[Any]]:
        for field in [self.messages_field] if self.messages_field else _MESSAGES_FIELDS:
            value = row[field] if field in row else _nested(row, field)
            if value is not None and value != "":
                messages = parse_json(value, f'"{field}"')
                if not isinstance(messages, list):
                    raise InputError(f'"{field}" is not a list of messages')
                return field, messages
        if self.messages_field:
            raise InputError(
                f'no field "{self.messages_field}" (found {_found(row)}). Check {option("messages_field")}'
            )
        return None, []

    def _preference(self, row: Row, messages: list[Any], chosen: Any, rejected: Any) -> _Parts | Plain:
        if not self.answer:
            raise InputError(
                "the row has a chosen and a rejected answer. "
                f"Give {option('answer', 'chosen')} or {option('answer', 'rejected')}"
            )
        prompt = messages or _prompt(row)
        if _is_answered(messages) and chosen in (None, messages[-1].get("content")):
            # As in ms-swift, the messages end with the chosen answer: all that follows the user's last.
            asked = max((index + 1 for index, it in enumerate(messages) if role_of(it) == "user"), default=0)
            prompt, chosen = messages[:asked], messages if _is_whole(rejected) else messages[asked:]
        answer, other = (chosen, rejected) if self.answer == "chosen" else (rejected, chosen)
        if answer is None:
            raise InputError(f"the row has no {self.answer} answer")
        if prompt is None and isinstance(answer, str):
            return _split_text(answer, other if isinstance(other, str) else "")
        return _joined(prompt, answer, other)


def _joined(prompt: str | list[Any] | None, answer: Any, other: Any) -> _Parts | Plain:
    """An answer may be a whole chat. Then what it shares with `other` is its prompt."""
    if isinstance(answer, str):
        if isinstance(prompt, str):
            return Plain(prompt, answer)
        answer = [{"role": "assistant", "content": answer}]
    if not isinstance(answer, list) or not answer:
        raise InputError("the answer is neither a string nor a list of messages")
    if _is_whole(answer) and not (isinstance(prompt, list) and prompt[:1] != answer[:1]):
        last = len(answer) - 1
        return _Parts(answer, min(shared_length(answer, other), last) if _is_whole(other) else last)
    if not prompt:
        raise InputError(
            f'the row has an answer but no "prompt". If another field holds it, give {option("messages_field")}'
        )
    asked = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return _Parts([*asked, *answer], len(asked))


def _system_message(system: Any) -> Message:
    """Anthropic's rows have a list of text parts there."""
    try:
        return read_messages([{"role": "system", "content": system}], (), training=True)[0]
    except InputError:
        raise InputError('"system" is neither a string nor a list of text parts') from None


def _split_text(answer: str, other: str) -> Plain:
    prompt = implicit_prompt(answer, other)
    if not prompt:
        raise InputError('the row has no "prompt", and its two answers do not start with one')
    return Plain(prompt, answer[len(prompt) :])


def _is_answered(messages: list[Any]) -> bool:
    return bool(messages) and role_of(messages[-1]) in ("assistant", "function_call")


def _is_whole(answer: Any) -> bool:
    return isinstance(answer, list) and bool(answer) and role_of(answer[0]) in ("system", "developer", "user")


def _answer(row: Row, fields: tuple[str, ...]) -> Any:
    """A number or a truth value under such a name is a score or a verdict, not an answer."""
    return next((_saved(row, it) for it in fields if isinstance(row.get(it), str | list | dict) and row[it]), None)


def _prompt(row: Row) -> str | list[Any] | None:
    """A string is a plain prompt. An instruction or a question is a user's message."""
    if row.get("prompt") is None:
        return _instruction(row, next(filter(row.get, ("instruction", "question", "query")), "instruction"))
    prompt = _saved(row, "prompt")
    if not isinstance(prompt, str | list):
        raise InputError('"prompt" is neither a string nor a list of messages')
    return prompt


def _instruction(row: Row, field: str = "instruction") -> list[Any] | None:
    """Alpaca's fields, joined as LLaMA-Factory and ms-swift join them."""
    texts = [_string(row, name) for name in (field, "input") if row.get(name) not in (None, "")]
    if not texts:
        return None
    history = parse_json(row.get("history") or [], '"history"')
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise InputError('"history" is not a list of [instruction, output] pairs')
    said = [*(text for pair in history for text in pair), "\n".join(texts)]
    return [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(said)]


def _saved(row: Row, field: str) -> Any:
    """A field that may hold a text, a message or a list of messages. One message becomes a list."""
    value = row[field]
    if isinstance(value, str) and _SAVED_MESSAGES.match(value):
        value = parse_json(value, f'"{field}"')
    return [value] if isinstance(value, dict) else value


def _string(row: Row, field: str) -> str:
    if type(value := row[field]) not in (str, int):
        raise InputError(f'"{field}" is not a string')
    return str(value)


def _nested(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _found(row: Row) -> str:
    return ", ".join(json.dumps(name) for name, value in list(row.items())[:10] if value is not None) or "no fields"
