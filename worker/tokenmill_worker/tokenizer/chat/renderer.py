"""Renders one chat, and says which bytes are the template's and which the assistant's."""

import marshal
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

from tokenmill.documents import Chat
from tokenmill.errors import InputError, LimitError, ModelError
from tokenmill_worker.tokenizer.chat.dialect import Prober
from tokenmill_worker.tokenizer.chat.markers import TurnMarkers
from tokenmill_worker.tokenizer.chat.messages import MAX_MESSAGES, simple_message
from tokenmill_worker.tokenizer.chat.rows import Plain
from tokenmill_worker.tokenizer.chat.sandbox import GIVE_ANOTHER, Template
from tokenmill_worker.tokenizer.chat.skeleton import ROLES, SIZE_OF_A_NODE, SLOT, Skeleton, any_of, fill, slot
from tokenmill_worker.tokenizer.chat.spellings import Spellings
from tokenmill_worker.tokenizer.chat.tools import function_of, without_result_tags
from tokenmill_worker.tokenizer.chat.turns import Layout, lay_out

_WORD = re.compile(r"[\w.-]*")
_ESCAPED = "\"'\\<>&\n\r\t"
_SURROGATE = re.compile("[\ud800-\udfff]")
# Most chats of a dataset share a few skeletons, and so are rendered only once.
_LAYOUT_CACHE_SIZE = 2**21
_KEPT_SIMPLE_LAYOUTS = 64
# The spaces around a text are part of its layout, which is kept.
_MOST_SPACES = 16


@dataclass(frozen=True, slots=True)
class Rendered:
    data: bytes
    # Offsets in `data`, a start and an end for each range.
    trusted: list[int]
    masked: list[int]
    lost_reasoning: bool = False
    replaced: int = 0


class Renderer:
    """A row's variables can change what is written around a turn, so rows share a renderer only if their variables
    have the same `sketches`.
    """

    def __init__(self, template: Template, spellings: Spellings, sketches: Mapping[str, Any]) -> None:
        self.template = template
        prober = Prober(template.given(sketches), spellings.stops, spellings.eos)
        self.form = prober.form()
        self._frame = prober.frame(self.form)

        closer = self._frame.closer if self._frame else ""
        self._foreign_end = closer if closer and not spellings.is_token(closer) else None
        self.markers = TurnMarkers(spellings, self._frame.seams if self._frame else [template.source])
        self._reserved = [*self.markers.texts, *spellings.controls]
        self._reserved_text = "\0".join(self._reserved)
        needles = list(filter(self._is_inert, {*self.template.needles, "<think>", "</think>"}))
        escaped = _ESCAPED if all(text.strip(_ESCAPED) for text in self._reserved if text.strip()) else ""
        # A chat is tried first with one slot for each text. If the template searches or escapes its texts, that does
        # not explain the result, and the next skeleton leaves those strings in place, at more cost.
        self._needles = (None, any_of(needles), any_of([*needles, *escaped]))
        self._shown = lru_cache(4096)(self._show)
        self._simple_layout = lru_cache(_KEPT_SIMPLE_LAYOUTS)(self._lay_out_simple)
        self._layouts: dict[bytes, Layout] = {}
        self._cached_size = 0

    def check_for_training(self) -> None:
        if self._foreign_end:
            raise ModelError(
                f"The chat template ends a turn with {self._foreign_end!r}, which is no token of this vocabulary, so a "
                f"model would learn it as text, and never learn to stop. {GIVE_ANOTHER}, one that is made for this "
                "model or ends each answer with {{ eos_token }}. Or add the token to the vocabulary first."
            )

    def render(self, chat: Chat, variables: Mapping[str, Any], *, training: bool, masks: bool) -> Rendered:
        messages = chat.messages
        if training:
            self.check_for_training()
            messages = without_result_tags(messages, self.form.result_tag)
        chat = Chat(list(map(self.form.adapt, messages)), chat.tools, chat.add_generation_prompt)
        skeleton = Skeleton(chat, variables, self._shown, None)
        size = skeleton.size
        template = self.template.given(variables)
        text = template.render(chat.messages, chat.tools, prompt=chat.add_generation_prompt, size=size)
        try:
            layout, parts = self._match(chat, variables, skeleton, text, size)
        except InputError:
            if masks or training or not self._has_only_own_tokens(text, skeleton, chat.add_generation_prompt):
                raise
            data, replaced = _encode(text)
            return Rendered(data, [0, len(data)], [], replaced=replaced)
        self.markers.check(text, layout.literals, "the chat's text")
        if masks and layout.doubt:
            raise InputError(layout.doubt)
        if training and layout.flaw:
            raise InputError(layout.flaw)

        data, replaced = _encode(text)
        encoded = parts if len(data) == len(text) else [part.encode(errors="surrogatepass") for part in parts]
        edges = [0, *accumulate(map(len, encoded))]
        masked = [edges[2 * literal] + offset for literal, offset in layout.bounds if masks]
        if training and masks and layout.ending:
            # A model that never sees the end of a turn never learns to stop.
            data += layout.ending.encode()
            edges[-1] = masked[-1] = len(data)
        return Rendered(data, edges, masked, layout.lost_reasoning, replaced)

    def render_simple(self, chat: Chat) -> list[str] | None:
        """A short way to `render` a chat of nothing but texts: the template's parts, with a user's between each two.

        None for any other chat, and for one that `render` may refuse.
        """
        if chat.tools or chat.continue_final_message or type(chat.messages) is not list:
            return None
        messages, shape, values, size = [], [], [""], 0
        for given in chat.messages:
            if (message := simple_message(given)) is None:
                return None
            content = message["content"]
            core = content.strip()
            if not core or len(content) > len(core) + _MOST_SPACES or (not core.isascii() and _SURROGATE.search(core)):
                return None
            messages.append(message)
            values.append(core)
            size += len(core) + SIZE_OF_A_NODE
            # The skeleton is the same for every text that has these spaces around it.
            shape.append((message["role"], "x" if core is content else content.replace(core, "x")))
        if not 0 < len(messages) <= MAX_MESSAGES:
            return None
        try:
            layout = self._simple_layout(tuple(shape), chat.add_generation_prompt)
            text = self.template.render(messages, None, prompt=chat.add_generation_prompt, size=size)
            self.markers.check(text, layout.literals, "the chat's text")
        except (InputError, LimitError):
            return None
        return fill(layout.literals, [values[number] for number in layout.slots], text)

    def _lay_out_simple(self, shape: tuple[tuple[str, str], ...], prompt: bool) -> Layout:
        chat = Chat([{"role": role, "content": content} for role, content in shape])
        skeleton = Skeleton(chat, {}, self._shown, None)
        layout = self._layout(skeleton, prompt, skeleton.size)
        if any(map(_SURROGATE.search, layout.literals)):
            raise InputError("the chat template writes a lone surrogate")
        return layout

    def _match(
        self, chat: Chat, variables: Mapping[str, Any], skeleton: Skeleton, text: str, size: int
    ) -> tuple[Layout, list[str]]:
        """The layout of the first skeleton that explains `text`, and `text` cut at its slots."""
        reason = "the chat template rewrites this chat's text in a way that leaves its mask uncertain"
        for needles in self._needles:
            skeleton = Skeleton(chat, variables, self._shown, needles) if needles else skeleton
            try:
                layout = self._layout(skeleton, chat.add_generation_prompt, size)
            except InputError as error:
                reason = error.message
                continue
            if parts := fill(layout.literals, [skeleton.values[number] for number in layout.slots], text):
                return layout, parts
        raise InputError(reason)

    def _layout(self, skeleton: Skeleton, prompt: bool, size: int) -> Layout:
        shape = skeleton.messages, skeleton.tools, skeleton.variables, skeleton.answers, prompt
        try:
            # Faster than `repr`, but takes no subclass, such as an enum. Version 2 writes equal values as equal bytes.
            key = marshal.dumps(shape, 2)
        except ValueError:
            key = ascii(shape).encode()
        if key not in self._layouts:
            template = self.template.given(skeleton.variables)
            text = template.render(skeleton.messages, skeleton.tools, prompt=prompt, size=size)
            layout = lay_out(text, skeleton, self._frame, omits_tools=self._omits_tools(text, skeleton, prompt, size))
            if self._cached_size > _LAYOUT_CACHE_SIZE:
                self._layouts, self._cached_size = {}, 0
            self._layouts[key] = layout
            self._cached_size += len(key) + len(text)
        return self._layouts[key]

    def _omits_tools(self, text: str, skeleton: Skeleton, prompt: bool, size: int) -> bool:
        """Whether the rendered skeleton `text` fails to list one of its tools."""
        functions = map(function_of, skeleton.tools or ())
        # A description's slot settles it. A name may be there for a call alone, which takes another rendering to see.
        unsure = [it for it in functions if not (SLOT.search(about := str(it.get("description"))) and about in text)]
        if not unsure:
            return False
        try:
            bare = self.template.given(skeleton.variables).render(skeleton.messages, None, prompt=prompt, size=size)
        except InputError:
            bare = ""
        names = [function["name"] for function in unsure if isinstance(function.get("name"), str)]
        return text == bare or any(text.count(name) <= bare.count(name) for name in names)

    def _has_only_own_tokens(self, text: str, skeleton: Skeleton, prompt: bool) -> bool:
        """Whether the template wrote each control token and turn marker in `text`, though no skeleton explains it."""
        reserved = any_of(self._reserved)
        if any(map(reserved.search, skeleton.values)):
            return False
        literals = self._layout(skeleton, prompt, skeleton.size).literals
        return reserved.findall(text) == reserved.findall("\0".join(literals))

    def _is_inert(self, text: str) -> bool:
        """Whether `text` can stand in a skeleton without making a control token, a header or an end of turn."""
        patterns = (self._frame.header_after_tool, self._frame.end) if self._frame else ()
        return not (
            text in self._reserved_text
            or text in self.markers
            or any(reserved in text for reserved in self._reserved)
            or any(pattern.search(text) for pattern in patterns)
        )

    def _show(self, name: str) -> str | None:
        """Templates look at roles, keys, types and ids, so those stay in a skeleton when they can do no harm."""
        is_word = _WORD.fullmatch(name)
        if not name or (name in self.template.names and (is_word or self._is_inert(name))):
            return name
        if not is_word or any(reserved in name for reserved in self._reserved):
            return None
        # A template that writes `<|` + role + `|>` could make a control token of a user's word. An empty slot after
        # the word cuts the trusted range there.
        return name + slot(0) if name in self._reserved_text and name not in ROLES else name


def render_plain(plain: Plain, spellings: Spellings) -> Rendered:
    """As TRL does: the two texts and one EOS, of which all but the prompt is learnt."""
    eos = spellings.eos
    if not spellings.eos_is_special:
        raise InputError("the model has no special EOS token to end a plain completion with")
    completion = plain.completion.removesuffix(eos)
    if not completion.strip():
        raise InputError("the completion is empty, so there is no token to learn from")
    data, replaced = _encode(plain.prompt + completion + eos)
    start = len(plain.prompt.encode(errors="surrogatepass"))
    return Rendered(data, [0, 0, len(data) - len(eos.encode()), len(data)], [start, len(data)], replaced=replaced)


def _encode(text: str) -> tuple[bytes, int]:
    try:
        return text.encode(), 0
    except UnicodeEncodeError:
        # JSON inside a string can spell a lone surrogate that the file's reader never saw.
        return _SURROGATE.sub("\ufffd", text).encode(), len(_SURROGATE.findall(text))
