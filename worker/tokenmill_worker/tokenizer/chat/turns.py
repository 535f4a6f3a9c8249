"""Finds the assistant's turns in a rendered skeleton, where no user's text can pass for a header or an end of turn."""

from bisect import bisect_right
from collections import defaultdict, deque
from dataclasses import dataclass

from tokenmill.errors import InputError
from tokenmill_worker.tokenizer.chat.dialect import Frame
from tokenmill_worker.tokenizer.chat.messages import Message
from tokenmill_worker.tokenizer.chat.sandbox import GIVE_ANOTHER
from tokenmill_worker.tokenizer.chat.skeleton import SHARED, SLOT, Skeleton, printed_forms


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """A rendered skeleton: slot `slots[i]` lies between `literals[i]` and `literals[i + 1]`."""

    literals: list[str]
    slots: list[int]
    # The start and the end of each turn to learn from, each as a literal and a byte offset in it.
    bounds: list[tuple[int, int]]
    # The end-of-turn token, if the template leaves the last turn open. The last bound does not count it.
    ending: str
    # Why the mask is uncertain, if it is. The chat's tokens can still be counted.
    doubt: str | None
    # Why the chat cannot be trained on, such as text that the template leaves out. It can still serve as a prompt.
    flaw: str | None
    lost_reasoning: bool


def lay_out(text: str, skeleton: Skeleton, frame: Frame | None, *, omits_tools: bool) -> Layout:
    pieces = SLOT.split(text)
    slots = [int(number) for number in pieces[1::2]]
    if max(slots, default=0) >= len(skeleton.values):
        raise InputError("the chat template writes text that tokenmill reserves for its own use (^@1@^)")
    walk = _Walk(text, skeleton)
    doubt = None
    try:
        for index, message in enumerate(skeleton.messages):
            if message["role"] == "assistant":
                walk.turn(index, message, frame)
    except InputError as error:
        doubt = error.message

    starts = [0, *(match.end() for match in SLOT.finditer(text))]
    bounds = [(bisect_right(starts, place) - 1, place) for place in walk.bounds]
    printed = set(slots)
    missing = (skeleton.owners[slot] + 1 for slot in skeleton.required if slot not in printed)
    flaws = [*walk.flaws, *(_blame(f"leaves out text of message {number}") for number in missing)]
    if omits_tools:
        flaws.append(_blame("leaves out the tools, so a model would learn to use tools that it was never shown"))
    return Layout(
        literals=pieces[::2],
        slots=slots,
        bounds=[(literal, len(text[starts[literal] : place].encode())) for literal, place in bounds],
        ending=walk.ending,
        doubt=doubt,
        flaw=flaws[0] if flaws else _nothing_to_learn(walk),
        lost_reasoning=any(owner == walk.last and slot not in printed for slot, owner in enumerate(skeleton.owners)),
    )


def _nothing_to_learn(walk: "_Walk") -> str | None:
    if walk.last is None:
        return "the chat has no assistant message, so there is no token to learn from"
    if not walk.teaches:
        return "every assistant message is empty or is not to be learnt, so there is no token to learn from"
    return None


class _Walk:
    """One pass over the text. A turn must lie between its neighbours' slots, and hold all of its own."""

    def __init__(self, text: str, skeleton: Skeleton) -> None:
        self._text = text
        self._messages = skeleton.messages
        self._answers = skeleton.answers
        self._position = 0
        self._next_stop = -1
        # Where the slots of each assistant's message lie, and those of all other messages with their owners.
        self._own: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._fences: deque[tuple[int, int, int]] = deque()
        for match in SLOT.finditer(text):
            owner = skeleton.owners[int(match[1])]
            if owner != SHARED and self._messages[owner]["role"] == "assistant":
                self._own[owner].append(match.span())
            elif owner != SHARED:
                self._fences.append((*match.span(), owner))
        self.bounds: list[int] = []
        self.flaws: list[str] = []
        self.ending = ""
        self.last: int | None = None
        self.teaches = False

    def turn(self, index: int, message: Message, frame: Frame | None) -> None:
        if frame is None:
            raise _unsure(index, "does not show where an assistant's turn starts")
        text, own = self._text, self._own[index]
        first = own[0][0] if own else len(text)
        while self._fences and self._fences[0][2] < index and self._fences[0][0] < first:
            self._position = max(self._position, self._fences.popleft()[1])
        limit = self._fences[0][0] if self._fences else len(text)

        after_tool = index > 0 and self._messages[index - 1]["role"] == "tool"
        headers = frame.header_after_tool if after_tool else frame.header
        header = headers.search(text, self._position, min(first, limit))
        if header is None:
            raise _unsure(index, "writes no assistant header before it")
        start = header.end()
        start += next((len(it) for it in (frame.prefill, frame.prefill.rstrip()) if text.startswith(it, start)), 0)

        said = self._said(index, start, limit, frame)
        self._position = self._end(index, said, limit, frame)
        self.last = index
        if not all(_holds(text[header.start() : self._position], it) for it in self._answers.get(index, ())):
            self.flaws.append(_blame(f"leaves out or moves part of the answer in message {index + 1}"))
        if message.get("weight") != 0:
            self.bounds += [start, self._position]
            self.teaches |= bool(own) or "tool_calls" in message
        else:
            self.ending = ""

    def _said(self, index: int, start: int, limit: int, frame: Frame) -> int:
        """Where the last of the message's calls and texts ends."""
        if self._next_stop < start:
            stop = frame.stop.search(self._text, start)
            self._next_stop = stop.start() if stop else len(self._text)
        limit, said = min(self._next_stop, limit), start
        for call in self._messages[index].get("tool_calls", ()):
            found = self._text.find(call["function"]["name"], said, limit)
            if found < 0:
                self.flaws.append(_blame(f"leaves out a tool call of message {index + 1}"))
                break
            if not frame.ends_calls:
                raise _unsure(index, "does not end its tool calls with an end-of-turn token")
            said = found + len(call["function"]["name"])
        said = max([said, *(end for _, end in self._own[index])])
        if said > limit:
            raise _unsure(index, "spreads it over several turns")
        return said

    def _end(self, index: int, said: int, limit: int, frame: Frame) -> int:
        if end := frame.end.search(self._text, said, limit):
            return end.end()
        is_last = index + 1 == len(self._messages) and limit == len(self._text)
        if not (is_last and frame.leaves_open) or frame.header.search(self._text, said):
            raise _unsure(index, "writes no end-of-turn token after it")
        self.ending = frame.call_end if "tool_calls" in self._messages[index] else frame.answer_end
        if not self.ending:
            self.flaws.append(_blame(f"writes no end-of-turn token after message {index + 1}"))
        return len(self._text)


def _holds(turn: str, answer: str) -> bool:
    """Whether `turn` has the answer in one piece. Falcon's template tidies blank lines, which loses no word."""
    if not SLOT.sub("", answer).strip():
        return set(SLOT.findall(answer)) <= set(SLOT.findall(turn))
    return any(form in turn for form in printed_forms(answer.strip()))


def _unsure(index: int, reason: str) -> InputError:
    return InputError(f"message {index + 1} cannot be masked: {_blame(reason)}")


def _blame(reason: str) -> str:
    return f"the chat template {reason}. {GIVE_ANOTHER}"
