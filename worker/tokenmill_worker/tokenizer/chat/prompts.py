"""Finds the prompt of a preference row that has only two whole texts, as Anthropic's HH-RLHF has.

    Human: A fruit?  Assistant: Plums.
    Human: A fruit?  Assistant: Please stop.

Both go on with " Pl", but the prompt ends at "Assistant:". Texts with no such label are cut between two words.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_ANSWERERS = "assistant|ai|bot|chatbot|chatgpt|gpt|model|response"
_ASKERS = "human|user|instruction"
# A speaker's label at the start of a line, such as "Human:" or "### Response:".
_LABEL = re.compile(rf"^(?:#+ ?)?(?:(?P<answerer>{_ANSWERERS})|{_ASKERS}):", re.IGNORECASE | re.MULTILINE)
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_ONE_CHARACTER_WORDS = ("CJK", "HIRAGANA", "KATAKANA")


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many characters or messages the two start with alike."""
    differences = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(one), len(other)))


def implicit_prompt(one: str, other: str) -> str:
    """Empty if the two have no start in common."""
    shared = one[: shared_length(one, other)]
    labels = list(_LABEL.finditer(shared))
    if labels and labels[-1]["answerer"]:
        return shared[: labels[-1].end()]
    end = len(shared)
    if _is_in_a_word(one[end : end + 1]) or _is_in_a_word(other[end : end + 1]):
        while end and _is_in_a_word(shared[end - 1]):
            end -= 1
    # A word's first token holds the space before it.
    return shared[:end].removesuffix(" ")


def _is_in_a_word(character: str) -> bool:
    if not character or unicodedata.name(character, "").startswith(_ONE_CHARACTER_WORDS):
        return False
    return unicodedata.category(character)[0] in "LMN" or character in "'’_"
