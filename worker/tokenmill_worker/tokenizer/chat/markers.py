"""Keeps users' text from forging a turn.

A model's library matches user-defined tokens even in plain text, and some models write their turns with such tokens:
gpt-oss's `<|start|>`, or DeepSeek's `<｜User｜>`. They cannot be held back as control tokens can, so a document whose
users' text spells one is refused.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from tokenmill.documents import Segment, Trusted
from tokenmill.errors import InputError
from tokenmill_worker.tokenizer.chat.skeleton import any_of
from tokenmill_worker.tokenizer.chat.spellings import Spellings

_PUNCTUATION = re.compile(r"[^\w\s]")


class TurnMarkers:
    """The user-defined tokens that end generation, or occur in `seams`, the texts that stand between turns."""

    def __init__(self, spellings: Spellings, seams: Iterable[str]) -> None:
        self._library = spellings.library
        self._seams = "\0".join([*spellings.stops, *seams])
        self.texts = [text for text in spellings.defined if text in self]
        self._pattern = any_of(self.texts)

    def __contains__(self, text: str) -> bool:
        """Whether `text` would be a marker if it were a user-defined token."""
        # A generation prompt may end in `<think>`, but answers hold that tag too, so it is not a turn marker.
        return text in self._seams and bool(_PUNCTUATION.search(text)) and "think" not in text.lower()

    def check(self, text: str, trusted: Iterable[str], subject: str) -> None:
        """Refuse `text` unless its `trusted` stretches account for all of its markers."""
        if not self.texts:
            return
        written, found = self._pattern.findall("\0".join(trusted)), self._pattern.findall(text)
        if found != written:
            spelled = next(iter(Counter(found) - Counter(written)), (found or written)[0])
            raise InputError(
                f"{subject} spells the turn marker {spelled}, which {self._library} matches even in plain text"
            )


def whole_text(document: Sequence[Segment]) -> str:
    """With a NUL for each id, which no token can span."""
    return "".join(part if isinstance(part, str) else getattr(part, "text", "\0") for part in document)


def trusted_stretches(document: Sequence[Segment]) -> list[str]:
    runs = groupby(document, lambda part: isinstance(part, Trusted))
    return [whole_text(list(run)) for is_trusted, run in runs if is_trusted]
