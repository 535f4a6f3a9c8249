"""Tokenizes a batch of chats whole, and lays their masks on by byte span."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.documents import Chat, Trusted, mend
from tokenmill.errors import InputError, LimitError, ModelError, UsageError
from tokenmill.wording import option
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.chat.continuing import cut_at_mark, with_mark
from tokenmill_worker.tokenizer.chat.messages import read_messages, read_tools
from tokenmill_worker.tokenizer.chat.renderer import Rendered, Renderer, render_plain
from tokenmill_worker.tokenizer.chat.rows import Plain, Row, RowReader, is_thumbs_down
from tokenmill_worker.tokenizer.chat.sandbox import GIVE_ANOTHER, Template
from tokenmill_worker.tokenizer.chat.skeleton import any_of
from tokenmill_worker.tokenizer.chat.spellings import Spellings
from tokenmill_worker.tokenizer.chat.tools import unspelled_tools
from tokenmill_worker.tokenizer.chat.variables import read_variables, sketch
from tokenmill_worker.tokenizer.engines import Engine
from tokenmill_worker.tokenizer.model import Model

_NOTHING = Rendered(b"", [], [])
# One for each way in which rows set their variables.
_KEPT_RENDERERS = 16
_KEPT_OPENINGS = 16
_TAG = re.compile(r"[<\[]\S+[>\]]")


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatBatch:
    """`tokens` has a document for each chat, and the counts. Those that were refused or dropped are empty."""

    tokens: Documents
    dropped: list[int]
    # The text of each chat, and its ids before any was cut or dropped.
    rendered: TextBatch
    whole: Documents


class ChatEncoder:
    """Probes its template when it is made, so keep it between batches. One thread uses it at a time.

    `template` replaces the model's own, and `date` (ISO 8601) is what the template takes for now.
    """

    def __init__(
        self,
        model: Model,
        *,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        date: str,
        max_length: int | None = None,
        overlong: str = "drop",
        answer: str | None = None,
        messages_field: str | None = None,
    ) -> None:
        variables = variables or {}
        for name in variables.keys() & {"messages", "tools", "add_generation_prompt"}:
            raise UsageError(
                f"The template variable {name} comes from each chat. Leave it out of {option('template_vars')}."
            )
        sources = _sources(model) if template is None else [template]
        self._spellings = spellings = Spellings(model)
        variables = {**model.named_tokens(), **variables}
        templates = [Template(source, variables, datetime.fromisoformat(date)) for source in sources]
        try:
            self._renderers = [Renderer(template, spellings, {}) for template in templates]
        except LimitError as error:
            raise UsageError(f"On a short chat, {error.message}. {GIVE_ANOTHER}.") from None
        self._renderer_for = lru_cache(_KEPT_RENDERERS)(self._make_renderer)
        self._prefix = model.vocabulary.prefix
        self._bos = spellings.bos.encode()
        self._with_one_bos = lru_cache(_KEPT_OPENINGS)(partial(_with_one_bos, bos=self._bos))
        self._spelled_prefix = [model.vocabulary.specials.get(self._bos)]
        self._known = frozenset().union(*(template.names for template in templates))
        self._rows = RowReader(self._known, answer, messages_field)
        self._no_template = (
            f"{storage.redact(model.location)} has no chat template. Give one with {option('chat_template')}."
        )
        self._max_length = max_length
        self._truncates = overlong == "truncate"
        self.other_template = None if sources == _sources(model)[:1] else template
        self.template_text = "\n".join(sources)
        self.turn_markers = self._renderers[0].markers if self._renderers else None
        self.uses_date = any(template.uses_date for template in templates)

    def check_for_training(self) -> None:
        """Refuse a template that was given and cannot be learnt. The model's own may wait, as plain rows need none."""
        if self.other_template:
            self._renderers[0].check_for_training()

    def encode(
        self,
        engine: Engine,
        chats: Sequence[Chat | Row],
        *,
        training: bool,
        add_special: bool = True,
        masks: bool = True,
    ) -> ChatBatch:
        """Take `Chat`s or input rows. With `training`, a chat must have all its text in and something to learn from.

        Without `masks`, as for a count, the mask is all zeros, and no chat is refused for want of one.
        """
        if not (self._renderers or training):
            raise ModelError(self._no_template)
        rendered, refused = [_NOTHING] * len(chats), {}
        # The names of the counts that each chat adds to, if it is kept.
        tallies: list[tuple[str, ...]] = [()] * len(chats)
        thumbs_down = np.zeros(len(chats), bool)
        for index, row in enumerate(chats):
            try:
                if isinstance(row, dict) and is_thumbs_down(row):
                    thumbs_down[index] = True
                else:
                    rendered[index], tallies[index] = self._render(row, training=training, masks=masks)
            except (InputError, LimitError) as error:
                refused[index] = error.message

        prefix = self._prefix if add_special else []
        rendered = [_without_bos(chat, self._bos) for chat in rendered] if prefix else rendered
        batch, masked = _pack(rendered, prefix)
        tokens = engine.encode(batch, add_special=False, parse_special=False, spans=True)
        refused = tokens.refused | refused
        mask = _mask(tokens, batch, masked)

        offsets = tokens.offsets.astype(np.int64)
        lengths = np.diff(offsets)
        kept = ~thumbs_down
        kept[list(refused)] = False
        overlong = kept & (lengths > self._max_length if self._max_length else False)
        allowed = np.where(overlong, self._max_length or 0, lengths)
        too_long = overlong & (not self._truncates)
        learnt = np.concatenate([[0], np.cumsum(mask, dtype=np.int64)])
        cut_to_nothing = overlong & ~too_long & (learnt[offsets[:-1] + allowed] == learnt[offsets[:-1]])
        dropped = thumbs_down | too_long | cut_to_nothing
        kept &= ~dropped
        survivors = np.flatnonzero(kept).tolist()
        documents = _cut(tokens.ids, mask, lengths, allowed * kept, dict(sorted(refused.items()))).counted(
            dropped=int(dropped.sum()),
            thumbs_down=int(thumbs_down.sum()),
            cut_to_nothing=int(cut_to_nothing.sum()),
            truncated=int((overlong & kept).sum()),
            text_bytes=sum(len(rendered[index].data) for index in survivors),
            lost_reasoning=sum(rendered[index].lost_reasoning for index in survivors),
            replaced=sum(rendered[index].replaced for index in survivors),
            **Counter(name for index in survivors for name in tallies[index]),
        )
        return ChatBatch(tokens=documents, dropped=np.flatnonzero(dropped).tolist(), rendered=batch, whole=tokens)

    def read(self, row: Row) -> Chat | Plain:
        return self._rows.read(row)[1]

    def text(self, chat: Chat) -> str:
        """The chat as its template writes it."""
        if not self._renderers:
            raise ModelError(self._no_template)
        if (parts := self._renderers[0].render_simple(chat)) is not None:
            return "".join(parts)
        return self._render(mend(chat), training=False, masks=False)[0].data.decode()

    def parts(self, chat: Chat, add_special: bool) -> list[str | Trusted] | None:
        """The chat as a list of texts and trusted texts, with any BOS spelled out. None if it cannot be one."""
        prefix = self._prefix if add_special else []
        if not self._renderers or (prefix and prefix != self._spelled_prefix):
            return None
        parts: list[Any] | None = self._renderers[0].render_simple(chat)
        if parts is None:
            try:
                rendered, _ = self._render(mend(chat), training=False, masks=False)
            except (InputError, LimitError):
                return None
            parts = [rendered.data[start:stop].decode() for start, stop in pairwise(rendered.trusted)]
        if prefix:
            parts[0] = self._with_one_bos(parts[0])
        parts[::2] = map(Trusted, parts[::2])
        return parts

    def template_lines(self) -> list[str]:
        """What the template writes around messages and tools, such as headers and a default system prompt."""
        spellings = self._spellings
        ends = sorted({spellings.bos, spellings.eos, *spellings.stops} - {""})
        lines, breaks = set(ends), any_of([*ends, "\n"])
        turns = [{"role": role, "content": "Probe"} for role in ("system", "user", "assistant", "user", "assistant")]
        tools = [{"type": "function", "function": {"name": "probe", "description": "Probe", "parameters": {}}}]
        call = {"id": "probe1234", "function": {"name": "probe", "arguments": {"probe": "Probe"}}}
        calling: list[dict[str, Any]] = [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": "Probe", "tool_call_id": call["id"], "name": "probe"},
        ]
        thinking = {**turns[-1], "reasoning": "Probe"}
        plain = [Chat(turns), Chat(turns[1:]), Chat([turns[1], thinking])]
        for chat in (*plain, Chat(turns[1:], tools), Chat([turns[1], *calling, turns[-1]], tools)):
            with suppress(InputError, LimitError):
                rendered, _ = self._render(chat, training=False, masks=False)
                for start, stop in zip(rendered.trusted[::2], rendered.trusted[1::2], strict=True):
                    own = map(str.strip, breaks.split(rendered.data[start:stop].decode()))
                    lines.update(line for line in own if _is_telling(line, beside_json=bool(chat.tools)))
        return sorted(lines)

    def _render(self, row: Chat | Row, *, training: bool, masks: bool) -> tuple[Rendered, tuple[str, ...]]:
        if isinstance(row, Chat):
            messages = read_messages(row.messages, self._known, training=training)
            chat = Chat(messages, read_tools(row.tools), row.add_generation_prompt)
            if row.continue_final_message:
                return cut_at_mark(self._render_chat(with_mark(chat), {}, training=training, masks=masks)), ()
            return self._render_chat(chat, {}, training=training, masks=masks), ()
        shape, read = self._rows.read(row)
        if isinstance(read, Plain):
            return render_plain(read, self._spellings), (f"shape_{shape}", "plain")
        return self._render_chat(read, row, training=training, masks=masks), (f"shape_{shape}",)

    def _render_chat(self, chat: Chat, row: Row, *, training: bool, masks: bool) -> Rendered:
        if not self._renderers:
            raise InputError(self._no_template)
        if training and chat.tools:
            chat = Chat(chat.messages, unspelled_tools(chat.tools, chat.messages), chat.add_generation_prompt)
        renderer = self._renderers[-1 if chat.tools else 0]
        template = renderer.template
        variables = read_variables(row, template.inputs)
        if variables:
            sketches = {name: sketch(value, template.names) for name, value in variables.items()}
            renderer = self._renderer_for(template, json.dumps(sketches, sort_keys=True))
        return renderer.render(chat, variables, training=training, masks=masks)

    def _make_renderer(self, template: Template, sketches: str) -> Renderer:
        return Renderer(template, self._spellings, json.loads(sketches))


def _is_telling(line: str, *, beside_json: bool) -> bool:
    """Around tools a template writes JSON too, whose short pieces could be anybody's."""
    return len(line) >= (20 if beside_json and not _TAG.fullmatch(line) else 3)


def _sources(model: Model) -> list[str]:
    """The model's template, and then the one that it has for chats with tools, if any."""
    return [model.chat_templates[name] for name in ("default", "tool_use") if model.chat_templates.get(name)]


def _without_bos(chat: Rendered, bos: bytes) -> Rendered:
    """Take off the BOS that the template wrote, and any blank space before it, as the model adds its own."""
    start = 0
    while bos and (found := chat.data.find(bos, start, chat.trusted[1] if chat.trusted else 0)) >= 0:
        if chat.data[start:found].strip():
            break
        start = found + len(bos)
    if not start:
        return chat
    trusted, masked = ([max(place - start, 0) for place in places] for places in (chat.trusted, chat.masked))
    return replace(chat, data=chat.data[start:], trusted=trusted, masked=masked)


def _with_one_bos(opening: str, bos: bytes) -> str:
    """What a template writes before the first user's text, with the model's BOS in place of its own."""
    data = opening.encode()
    return (bos + _without_bos(Rendered(data, [0, len(data)], []), bos).data).decode()


def _pack(chats: list[Rendered], prefix: list[int]) -> tuple[TextBatch, NDArray[np.uint64]]:
    """The chats as one batch, and their masked ranges in it."""
    texts = TextBatch.of([chat.data for chat in chats])

    def ranges(places: list[list[int]]) -> NDArray[np.uint64]:
        flat = np.fromiter(chain.from_iterable(places), np.uint64)
        rows = (flat + np.repeat(texts.offsets[:-1], list(map(len, places)))).reshape(-1, 2)
        return rows[rows[:, 0] < rows[:, 1]]

    literals = [(index, start, token) for index, start in enumerate(texts.offsets[:-1].tolist()) for token in prefix]
    trusted = ranges([chat.trusted for chat in chats])
    batch = TextBatch(texts.data, texts.offsets, trusted, np.array(literals, np.uint64) if literals else None)
    return batch, ranges([chat.masked for chat in chats])


def _mask(tokens: Documents, batch: TextBatch, masked: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """1 for each token that has a byte in a masked range. SPM's added space has no byte, and goes with the next."""
    assert tokens.spans is not None
    counts = np.diff(tokens.offsets).astype(np.int64)
    # An empty span counts as one byte wide. Chats are set one byte apart, so that one at a chat's end does not reach
    # into the next chat.
    origins = batch.offsets[:-1].astype(np.int64) + np.arange(len(counts))
    starts = tokens.spans[:, 0] + np.repeat(origins, counts)
    ends = starts + np.maximum(tokens.spans[:, 1] - tokens.spans[:, 0], 1)
    ranges = masked.astype(np.int64) + np.searchsorted(batch.offsets, masked[:, :1], side="right") - 1
    steps = np.zeros(len(starts) + 1, np.int8)
    np.add.at(steps, np.searchsorted(ends, ranges[:, 0], side="right"), 1)
    np.add.at(steps, np.searchsorted(starts, ranges[:, 1], side="left"), -1)
    return (np.cumsum(steps[:-1], dtype=np.int8) > 0).view(np.uint8)


def _cut(
    ids: NDArray[Any], mask: NDArray[np.uint8], old: NDArray[np.int64], new: NDArray[np.int64], refused: dict[int, str]
) -> Documents:
    """Keep the first `new[i]` of the `old[i]` tokens of each document."""
    if not np.array_equal(old, new):
        stays = np.repeat(np.tile([True, False], len(old)), np.column_stack([new, old - new]).ravel())
        ids, mask = ids[stays], mask[stays]
    return Documents(ids, np.concatenate([[0], np.cumsum(new)]).astype(np.uint64), mask=mask, refused=refused)
