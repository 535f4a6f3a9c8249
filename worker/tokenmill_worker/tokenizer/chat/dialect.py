"""What a template does with a few probe chats: how it opens and ends a turn, and in what form it takes a message."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product, takewhile
from typing import Any, Literal

from tokenmill.errors import InputError
from tokenmill_worker.tokenizer.chat.messages import REASONING_FIELDS, Message, parse_json, text_of
from tokenmill_worker.tokenizer.chat.sandbox import Template
from tokenmill_worker.tokenizer.chat.skeleton import any_of, slot

_SYSTEM, _ASKED, _ANSWER, _ASKED_AGAIN, _THOUGHT, _ARGUMENT, _RESULT = map(slot, range(1, 8))
# Mistral's templates insist on an id of nine characters.
_FUNCTION, _CALL_ID = "probe_function", "probe1234"
_ARGUMENTS = {"probe_key": _ARGUMENT}
_PROPERTIES = {"probe_key": {"type": "string", "description": "A key."}}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["probe_key"]}
_TOOLS = [{"type": "function", "function": {"name": _FUNCTION, "description": "A tool.", "parameters": _PARAMETERS}}]
_USER = {"role": "user", "content": _ASKED}
_NEXT_USER = {"role": "user", "content": _ASKED_AGAIN}
_PLAIN = {"role": "assistant", "content": _ANSWER}
_THINKING = {**_PLAIN, **dict.fromkeys(REASONING_FIELDS, _THOUGHT)}
_TOOL = {"role": "tool", "content": _RESULT, "tool_call_id": _CALL_ID, "name": _FUNCTION}
_TAGGED_RESULT = re.compile(rf"<(\w+)>\s*{re.escape(_RESULT)}\s*</\1>")

# Texts are compared tag by tag and word by word, so that `<think>` and `</think>` have nothing in common.
_UNIT = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]|\w+|.", re.DOTALL)


@dataclass(frozen=True, slots=True, kw_only=True)
class Form:
    """The form in which a template takes what OpenAI's format leaves open."""

    # Whether it joins a list of text parts itself.
    parts: bool
    # How it takes a call's arguments; None if it prints no calls.
    arguments: Literal["object", "string", "either"] | None
    # The content of a message that only calls tools.
    no_content: str | None
    # The name of the tag that it puts around a tool's result, such as "tool_response".
    result_tag: str | None

    def adapt(self, message: Message) -> Message:
        content = message["content"]
        if type(content) is str and "tool_calls" not in message:
            return message
        if isinstance(content, list) and (len(content) == 1 or not self.parts):
            content = text_of(message)
        if "tool_calls" not in message:
            return {**message, "content": content or ""}
        calls = [{**call, "function": self._function(**call["function"])} for call in message["tool_calls"]]
        return {**message, "content": content or self.no_content, "tool_calls": calls}

    def _function(self, name: str, arguments: Any) -> dict[str, Any]:
        if self.arguments == "object":
            arguments = parse_json(arguments, 'a tool call\'s "arguments"')
            if not isinstance(arguments, dict):
                raise InputError('a tool call\'s "arguments" is not a JSON object')
        elif self.arguments == "string" and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        return {"name": name, "arguments": arguments}


@dataclass(frozen=True, slots=True, kw_only=True)
class Frame:
    """What a template writes around an assistant's turn."""

    # What opens the turn, and what opens it after a tool's result.
    header: re.Pattern[str]
    header_after_tool: re.Pattern[str]
    # What a generation prompt adds to the header, such as `<think>`. The model is given this; it does not write it.
    prefill: str
    end: re.Pattern[str]
    # The text that ends an answer where no stop token does, or else nothing.
    closer: str
    # The tokens at which llama.cpp stops generating.
    stop: re.Pattern[str]
    # Whether what follows a chat's last answer is a prefix of what follows an earlier one. If so, a last turn with no
    # end-of-turn token, as GLM writes it, is whole but for that token.
    leaves_open: bool
    # The token that ends an answer, and the one that ends a turn of calls.
    answer_end: str
    call_end: str
    # Whether `end` follows a turn of calls. If not, there is no telling where such a turn stops.
    ends_calls: bool
    # The texts that it writes between turns. A token that occurs in one is a turn marker.
    seams: tuple[str, ...]


class Prober:
    """`stops` are the texts of the tokens that end generation."""

    def __init__(self, template: Template, stops: list[str], eos: str) -> None:
        self._template = template
        self._stops = stops
        self._stop = any_of(stops)
        self._eos = eos

    def form(self) -> Form:
        parts = [{"type": "text", "text": text} for text in (_ASKED, _ASKED_AGAIN)]
        text = self._render({"role": "user", "content": parts}, {"role": "assistant", "content": parts[:1]})
        joins = text.count(_ASKED) == 2 and _ASKED_AGAIN in text and not re.search("['\"]text['\"]:", text)

        tagged = _TAGGED_RESULT.search(self._render(_USER, _call("", _ARGUMENTS), _TOOL))
        form = partial(Form, parts=joins, result_tag=tagged[1] if tagged else None)

        as_json = json.dumps(_ARGUMENTS)
        forms = []
        for no_content in ("", None):
            of_object, of_string = (self._render(_USER, _call(no_content, it), _TOOL) for it in (_ARGUMENTS, as_json))
            if _ARGUMENT in of_object and repr(_ARGUMENTS) not in of_object:
                arguments: Literal["object", "either"] = "either" if of_object == of_string else "object"
                forms.append((of_object, form(arguments=arguments, no_content=no_content)))
            elif as_json in of_string:
                forms.append((of_string, form(arguments="string", no_content=no_content)))
        # Some templates print "None" for null, and some an empty turn for "".
        found = min(forms, key=lambda pair: len(pair[0]), default=None)
        return found[1] if found else form(arguments=None, no_content="")

    def frame(self, form: Form) -> Frame | None:
        """None if the probes do not show where an assistant's turn starts."""
        asked = _after(self._render(_USER), _ASKED).removesuffix(self._eos)
        prompt = _after(self._render(_USER, prompt=True), _ASKED)
        answers = [self._render(_USER, it, *more) for it in (_PLAIN, _THINKING) for more in ((), (_NEXT_USER,))]
        lead = _common(*(_lead(text, _ASKED) for text in answers if _ANSWER in text))
        header = _header(asked, prompt, lead)
        if not header.strip():
            return None

        last = _after(answers[0] or answers[2], _ANSWER)
        seam = _after(answers[1] or answers[3], _ANSWER).partition(_ASKED_AGAIN)[0]
        closer = self._closer(seam, last, asked)
        end = any_of([*self._stops, closer])

        call = form.adapt(_call(None, _ARGUMENTS))
        results = [self._render(_USER, call, _TOOL, answer) for answer in (_PLAIN, _THINKING)]
        call_seam = _after(results[0] or results[1], _ARGUMENT).partition(_RESULT)[0]
        resumed = _common(*(_lead(text, _RESULT) for text in results if _ANSWER in text))
        resumed = re.split(f"{_CALL_ID}|{_FUNCTION}", resumed)[-1]
        resumed = resumed if resumed.strip() and header not in resumed else ""

        system = self._render({"role": "system", "content": _SYSTEM}, _USER).rpartition(_SYSTEM)[0]
        return Frame(
            header=any_of([header]),
            header_after_tool=any_of([header, resumed, resumed + header]),
            prefill=prompt.rpartition(header)[2] if header in prompt else "",
            end=end,
            closer=closer,
            stop=self._stop,
            leaves_open=seam.startswith(last),
            answer_end=self._first_stop(seam),
            call_end=self._first_stop(call_seam),
            ends_calls=bool(end.search(call_seam)),
            seams=(lead[: lead.find(header)], header, resumed, seam, closer, *system.split()[-1:]),
        )

    def _closer(self, seam: str, last: str, asked: str) -> str:
        """The text that ends a turn where no stop token does, as in gpt-oss or under another vocabulary's template.

        `seam` follows an answer within a chat, `last` follows a final answer, and `asked` a final question.
        """
        if self._stop.search(seam) and (self._stop.search(last) or not last.strip()):
            return ""
        last = last.removesuffix(self._eos)
        for closer in (last.rstrip() or last, asked.rstrip()):
            if closer and seam.startswith(closer):
                tag = _UNIT.findall(closer)[-1]
                # A turn of calls may end differently from an answer but for the last tag, so that tag alone is used.
                return tag if tag[0] in "<[" and len(tag) > 1 and closer.count(tag) == 1 else closer
        return ""

    def _first_stop(self, seam: str) -> str:
        stop = self._stop.search(seam)
        return seam[len(seam[: stop.start()].rstrip()) : stop.end()] if stop else ""

    def _render(self, *messages: Message, prompt: bool = False) -> str:
        """Empty if the template refuses. Some insist on tools, and some on reasoning in every answer."""
        uses_tools = any(message["role"] == "tool" for message in messages)
        for tools, thought in product([_TOOLS] if uses_tools else [None, _TOOLS], ({}, {REASONING_FIELDS[0]: ""})):
            given = [{**thought, **it} if it["role"] == "assistant" else it for it in messages]
            with suppress(InputError):
                return self._template.render(given, tools, prompt=prompt)
        return ""


def _header(asked: str, prompt: str, lead: str) -> str:
    """The text that opens an assistant's turn.

    Each argument is what follows a user's text: `asked` where the chat ends there, `prompt` where a generation prompt
    is added, and `lead` up to the text of an answer.
    """
    closed = _common(asked, prompt)
    added = prompt[len(closed) :]
    if added.strip() and added in lead:
        return added
    agreed = _common(prompt, lead)
    if not added.strip() and (agreed != closed or not lead[len(agreed) :].strip()):
        # The end of the user's turn is the header, as `[/INST]` is.
        return agreed
    return lead[len(_common(closed, lead)) :]


def _call(content: str | None, arguments: object) -> Message:
    call = {"id": _CALL_ID, "type": "function", "function": {"name": _FUNCTION, "arguments": arguments}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def _after(text: str, mark: str) -> str:
    return text.partition(mark)[2]


def _lead(text: str, mark: str) -> str:
    """What lies between `mark` and the assistant's first text."""
    return _after(text, mark).partition(_ANSWER)[0].partition(_THOUGHT)[0]


def _common(*texts: str) -> str:
    columns = zip(*map(_UNIT.findall, texts), strict=False)
    return "".join(units[0] for units in takewhile(lambda units: len(set(units)) == 1, columns))
