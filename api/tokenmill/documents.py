"""What a document can be: a text, a chat, or a list of texts, token ids and trusted texts."""

from typing import Any

from msgspec import Struct


class Trusted(Struct, frozen=True, forbid_unknown_fields=True):
    """Text that you wrote, in which control tokens are recognised whatever `parse_special` says.

    >>> [Trusted("<|im_start|>user\\n"), users_text, Trusted("<|im_end|>")]
    """

    text: str


class Chat(Struct, frozen=True, forbid_unknown_fields=True):
    """OpenAI-style messages, which a worker renders with the model's chat template."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None
    add_generation_prompt: bool = False


Segment = str | int | Trusted
Document = str | Chat | list[Segment]
