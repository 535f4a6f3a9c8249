"""The engine that defines what is right for a tiktoken encoding."""

from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.library_engine import LibraryEngine, refusing
from tokenmill_worker.tokenizer.spans import Spans
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tiktoken import Encoding


class TiktokenEngine(LibraryEngine):
    name = "tiktoken"

    def __init__(self, encoding: "Encoding", vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._encoding = encoding

    def load(self) -> object:
        return self._encoding

    def _stretch(
        self, data: bytes, parse_special: bool, spans: bool, *, follows_token: bool = False
    ) -> tuple[list[int], Spans]:
        text = data.decode(errors="replace")
        with refusing(self.name):
            # `encode` copies the allowed tokens for each call, and there can be a thousand.
            if parse_special and self._specials.search(data):
                ids = self._encoding.encode(text, allowed_special="all")
            else:
                ids = self._encoding.encode_ordinary(text)
        if not spans:
            return ids, []
        pieces = self._vocabulary.pieces.take(ids)
        if b"".join(pieces) != data:
            raise RefusedError("its tokens do not spell its bytes, so they cannot be placed on it")
        return ids, list(pairwise(accumulate(map(len, pieces), initial=0)))
