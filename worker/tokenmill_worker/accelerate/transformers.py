"""A transformers tokenizer on our core. Every encoding call of transformers 5 ends in `_encode_plus`."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import transformers
from transformers import BatchEncoding, PreTrainedTokenizerFast
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils.generic import PaddingStrategy

from tokenmill.lazy import lazy
from tokenmill_worker.accelerate.following import Follower
from tokenmill_worker.accelerate.rows import Layout, Rows, layout_of, pad, truncate
from tokenmill_worker.accelerate.views import View, empty_view, view_of

_SHAPING = {
    "padding_strategy": PaddingStrategy.DO_NOT_PAD,
    "truncation_strategy": TruncationStrategy.DO_NOT_TRUNCATE,
    "max_length": None,
    "stride": 0,
    "pad_to_multiple_of": None,
    "padding_side": None,
}
# Any other option that is set, such as `return_offsets_mapping`, leaves the call to the library.
_KNOWN_OPTIONS = frozenset(_SHAPING) - {"stride"} | {
    *("add_special_tokens", "return_tensors", "verbose"),
    *("return_token_type_ids", "return_attention_mask", "return_special_tokens_mask", "return_length"),
}

log = logging.getLogger(__name__)


class LateEncodings(Sequence[Any]):
    """The library's `Encoding` of each text, for calls such as `word_ids`. They are made when first asked for."""

    def __init__(self, count: int, make: Callable[[], list[Any]]) -> None:
        self._count = count
        self._make = make

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._made[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._made,)

    @lazy
    def _made(self) -> list[Any]:
        return self._make()


class FastTokenizer(PreTrainedTokenizerFast, View):  # type: ignore[misc, unused-ignore]
    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return empty_view, (self.original_class, FastTokenizer), vars(self)

    def tokenize(self, text: str, pair: str | None = None, add_special_tokens: bool = False, **options: Any) -> Any:
        if type(text) is str and not (pair or add_special_tokens or options or self.split_special_tokens):
            backend = self.backend_tokenizer
            core = Follower.of(backend).core(self, len(text))
            if core and (tokens := core.spell(self._encode_plus(text, add_special_tokens=False).input_ids, backend)):
                return tokens
        return super().tokenize(text, pair, add_special_tokens, **options)

    def _encode_plus(self, text: Any, text_pair: Any = None, *more: Any, **options: Any) -> Any:
        encoded = None if more else _encode(self, text, text_pair, options)
        return super()._encode_plus(text, text_pair, *more, **options) if encoded is None else encoded


def accelerate(original: Any) -> Any:
    if not isinstance(original, PreTrainedTokenizerFast) or not transformers.__version__.startswith("5."):
        log.warning("The tokenizer keeps its own speed: only those of transformers 5 on tokenizers can be accelerated.")
        return original
    Follower.of(original.backend_tokenizer).core(original)
    return view_of(original, FastTokenizer)


def _encode(tokenizer: Any, text: Any, text_pair: Any, options: dict[str, Any]) -> Any:
    """What `_encode_plus` gives, or None for a call that is left to it."""
    if tokenizer.split_special_tokens or any(options[name] for name in options.keys() - _KNOWN_OPTIONS):
        return None
    if (texts := _texts(text, text_pair)) is None:
        return None
    backend = tokenizer.backend_tokenizer
    core = Follower.of(backend).core(tokenizer, sum(sum(map(len, side)) for side in texts))
    if core is None:
        return None

    # This checks the options, and leaves the settings that `save_pretrained` would find after the original's call.
    tokenizer.set_truncation_and_padding(**{name: options.get(name, usual) for name, usual in _SHAPING.items()})
    truncation, padding = backend.truncation, backend.padding
    add_special = options.get("add_special_tokens", True)
    layout = layout_of(backend.post_processor, is_pair=len(texts) == 2, add_special=add_special)
    sides = [rows for side in texts if (rows := core.encode(side)) is not None]
    if len(sides) < len(texts) or (truncation and not truncate(sides, truncation, layout.added)):
        return None

    columns: dict[str, Any] = _columns(tokenizer, sides, layout, options)
    if padding:
        pad(columns, padding)
    if options.get("return_length"):
        columns["length"] = list(map(len, columns["input_ids"]))
    if max(map(len, columns["input_ids"])) > tokenizer.model_max_length:
        for ids in columns["input_ids"]:
            tokenizer._eventual_warn_about_too_long_sequence(
                ids, options.get("max_length"), options.get("verbose", True)
            )

    tensors = options.get("return_tensors")
    if isinstance(text, str) and tensors is None:
        columns = {name: rows if name == "length" else rows[0] for name, rows in columns.items()}
    inputs = texts[0] if len(texts) == 1 else list(zip(*texts, strict=True))
    make = partial(core.encodings, inputs, add_special, (layout.post_processor, truncation, padding))
    return BatchEncoding(columns, LateEncodings(len(inputs), make), tensors, n_sequences=layout.n_sequences)


def _texts(text: Any, text_pair: Any) -> list[list[str]] | None:
    """The first texts, and for pairs the second ones too. None unless they are as many, and each is a `str`."""
    if isinstance(text, str):
        sides = [[text], [text_pair]] if text_pair else [[text]]
    elif isinstance(text, list | tuple) and isinstance(text_pair, list | tuple | None):
        sides = [list(text)] if text_pair is None else [list(text), list(text_pair)]
        if text_pair is None and text and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in text):
            sides = list(map(list, zip(*text, strict=True)))
    else:
        return None
    is_sound = len(sides[0]) == len(sides[-1]) and all(set(map(type, side)) == {str} for side in sides)
    return sides if is_sound else None


def _columns(tokenizer: Any, sides: list[Rows], layout: Layout, options: dict[str, Any]) -> dict[str, Rows]:
    def is_wanted(name: str) -> bool:
        choice = options.get(f"return_{name}")
        return name in tokenizer.model_input_names if choice is None else bool(choice)

    # These come first, since the ids are then put around the rows in place.
    type_ids = layout.repeated(layout.type_ids, sides) if is_wanted("token_type_ids") else None
    special = layout.repeated(layout.special_tokens_mask, sides) if options.get("return_special_tokens_mask") else None
    ids = layout.ids_around(sides)
    attention = [[1] * len(row) for row in ids] if is_wanted("attention_mask") else None
    columns = {
        "input_ids": ids,
        "token_type_ids": type_ids,
        "attention_mask": attention,
        "special_tokens_mask": special,
    }
    return {name: rows for name, rows in columns.items() if rows is not None}
