"""What the files beside a tokenizer.json say about its tokens, read as transformers 5 reads them.

They name tokens, such as `eos_token`, and can add tokens that the tokenizer.json lacks. A base model's turn markers
are often declared only there.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

_STANDARD_NAMES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
# These classes take every token's name from the settings. The others have defaults of their own.
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_DECLARED, _EXTRA, _EXTRA_BEFORE_5 = "added_tokens_decoder", "extra_special_tokens", "additional_special_tokens"
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Settings:
    def __init__(self, read: Callable[[str], Json]) -> None:
        """`read` gives a file of the folder by its name, or nothing if it is absent."""
        self.values = config = read("tokenizer_config.json")
        # Older releases of transformers spread the settings over three files.
        self._is_old = _DECLARED not in config
        self._old_ids: Json = {}
        if self._is_old:
            self.values = config | read("special_tokens_map.json")
            self._old_ids = read("added_tokens.json")

        extra = [config.get(_EXTRA) or config.get(_EXTRA_BEFORE_5), self.values.get(_EXTRA)]
        if not any(extra):
            extra = [self.values.get(_EXTRA_BEFORE_5)]
        self._extra = [token for tokens in extra if isinstance(tokens, list) for token in tokens if _text(token)]
        named = {name: self.values.get(name) for name in _STANDARD_NAMES}
        named |= {name: token for name, token in self.values.items() if name.endswith("_token") and name not in named}
        for tokens in extra:
            named |= tokens if isinstance(tokens, dict) else {}
        self._named = named
        # Each token's text, by a name such as "eos_token". A null names none.
        self.named = {name: text for name, token in named.items() if (text := _text(token)) is not None}

    @property
    def leaves_names_to_its_class(self) -> bool:
        """Whether transformers would take BOS and EOS from the model's code, as for GPT-2."""
        return not self.named and self.values.get("tokenizer_class") not in _PLAIN_CLASSES

    def added_tokens(self, own: list[Json]) -> list[Json]:
        """The added tokens of the tokenizer.json, `own`, with those of the settings. New ones come last."""
        tokens = {token["content"]: token for token in own}
        named = set(self.named.values())
        for token in self._declared(own):
            is_special = token["special"] or token["content"] in named
            tokens[token["content"]] = tokens.get(token["content"], {}) | token | {"special": is_special}
        for setting in (*self._named.values(), *self._extra):
            if (text := _text(setting)) and text not in tokens:
                tokens[text] = _added_token(setting if isinstance(setting, dict) else {"content": text}, special=True)
        # The library numbers them itself, in this order.
        next_id = max((token["id"] for token in own), default=-1) + 1
        return [token if "id" in token else token | {"id": next_id + at} for at, token in enumerate(tokens.values())]

    def _declared(self, own: list[Json]) -> list[Json]:
        """The tokens that are listed with an id, in the order of those ids."""
        if self._is_old:
            special = {*self.named.values(), *map(_text, self._extra)}
            by_id = {
                number: _added_token({"content": text}, special=text in special)
                for text, number in self._old_ids.items()
            }
            by_id |= {token["id"]: token for token in own}
        else:
            by_id = {int(number): _added_token(token) for number, token in self.values[_DECLARED].items()}
        return [by_id[number] for number in sorted(by_id) if by_id[number]["content"] != ""]


def _text(token: object) -> str | None:
    """A setting gives a token as its text, or as an object with flags."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _added_token(token: Json, *, special: bool = False) -> Json:
    if not isinstance(token["content"], str):
        raise TypeError("a token's content must be text")
    special = special or bool(token.get("special"))
    flags = {flag: bool(token.get(flag)) for flag in _FLAGS}
    normalized = bool(token.get("normalized", not special))
    return {"content": token["content"], **flags, "normalized": normalized, "special": special}
