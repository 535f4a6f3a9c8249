"""The engine that defines what is right for a tokenizer.json."""

import json
from collections.abc import Callable
from itertools import accumulate, groupby
from typing import Any

from tokenmill.lazy import lazy
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.huggingface.aligning import aligner_for
from tokenmill_worker.tokenizer.huggingface.files import Files
from tokenmill_worker.tokenizer.huggingface.library import BREAK, Library
from tokenmill_worker.tokenizer.huggingface.trimming import Trimmer
from tokenmill_worker.tokenizer.huggingface.vocabulary import merges_of
from tokenmill_worker.tokenizer.library_engine import LibraryEngine
from tokenmill_worker.tokenizer.spans import Aligner, Spans
from tokenmill_worker.tokenizer.vocabulary import Vocabulary


class TokenizersEngine(LibraryEngine):
    name = "tokenizers"

    def __init__(
        self,
        files: Files,
        vocabulary: Vocabulary,
        load: Callable[[], Library],
        trimmer: Trimmer | None = None,
    ) -> None:
        """`load` gives the library for the files. It is not called until it is needed."""
        super().__init__(vocabulary, guarded_tokens(vocabulary))
        self._files = files
        self._load = load
        self._trimmer = trimmer

    def load(self) -> object:
        return self._trimmer or self._load()

    def preload(self) -> None:
        """Load all that any document can need: the whole library, and what offsets and a spelled BOS or EOS take."""
        self._trimmer = None
        ends = [text for text, token in self._vocabulary.specials.items() if token in self._ends]
        self.encode(TextBatch.of([b"a", *ends]), add_special=False, parse_special=False, spans=True)

    def encode(self, batch: TextBatch, **options: Any) -> Documents:
        if len(batch) > 1:
            self._trimmer = None
        return super().encode(batch, **options)

    def decode(self, ids: list[int]) -> str:
        """The library takes an added space only off the start, so it is given each stretch that has one alone."""
        runs = groupby(ids, self._vocabulary.stretch_ends.__contains__)
        return "".join(self._load().decode(list(run)) for _, run in runs)

    def _stretch(
        self, data: bytes, parse_special: bool, spans: bool, *, follows_token: bool = False
    ) -> tuple[list[int], Spans]:
        text = data.decode(errors="replace")
        if BREAK in text:
            raise RefusedError("it has a run of private-use characters that tokenmill keeps for itself")
        trimmed = (trimmer := self._trimmer) and trimmer.library_for(text)
        if not trimmed:
            self._trimmer = None
        library, numbering = trimmed or (self._load(), None)
        lead = BREAK * follows_token
        encoding = library.encode(lead + text, parse_special=parse_special)
        ids = encoding.ids[follows_token:]
        if numbering:
            ids = [numbering[number] for number in ids]
        if not parse_special and not self._ends.isdisjoint(ids):
            encoding = self._guarded.encode(lead + text)
            ids = encoding.ids[follows_token:]
        if not spans:
            return ids, []
        if library.has_offsets:
            places = [(first - len(lead), last - len(lead)) for first, last in encoding.offsets[follows_token:]]
        else:
            places = self.aligner.align(text, ids, parse_special=parse_special)
        if data.isascii():
            return ids, places
        starts = list(accumulate((len(letter.encode()) for letter in text), initial=0))
        if starts[-1] != len(data):
            raise RefusedError("it is not UTF-8, so its tokens cannot be placed on it")
        return ids, [(starts[first], starts[last]) for first, last in places]

    @lazy
    def aligner(self) -> Aligner:
        return aligner_for(json.loads(self._files.source()), self._vocabulary)

    @lazy
    def _guarded(self) -> Library:
        """The tokenizer with BOS and EOS under names that no text has. T5 and XLM-R have them as ordinary pieces."""
        form = json.loads(self._files.source())
        ends = {text.decode(): token for text, token in self._vocabulary.specials.items() if token in self._ends}
        names = {text: f"\U0010fffd{token}\U0010fffa" for text, token in ends.items()}
        model = form["model"]
        for added in form["added_tokens"]:
            added["content"] = names.get(added["content"], added["content"])
        if isinstance(model["vocab"], list):
            model["vocab"] = [[names.get(text, text), score] for text, score in model["vocab"]]
        else:
            model["vocab"] = {names.get(text, text): token for text, token in model["vocab"].items()}
        if "merges" in model:
            model["merges"] = [pair for pair in merges_of(model) if names.keys().isdisjoint((*pair, "".join(pair)))]
        return Library(json.dumps(form | {"post_processor": None}).encode(), exact_scores=self._files.exact_scores)


def guarded_tokens(vocabulary: Vocabulary) -> frozenset[int]:
    """BOS and EOS, which plain text must never give, unless one stands for unknown characters or is ordinary text."""
    ends = {vocabulary.bos, vocabulary.eos, *vocabulary.prefix, *vocabulary.suffix} - {vocabulary.unknown}
    # Some settings name a line end or a single sign as EOS. Keeping that from a text would lose it.
    return frozenset(
        token for text, token in vocabulary.specials.items() if token in ends and len(text.decode().strip()) > 1
    )
