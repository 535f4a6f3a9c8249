"""The engine that defines what is right for a tokenizer.json."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np

from tokenmill.lazy import lazy
from tokenmill_worker.documents import Documents, TextBatch, offsets_of
from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.engines.segments import excerpt
from tokenmill_worker.tokenizer.huggingface.aligning import aligner_for
from tokenmill_worker.tokenizer.huggingface.library import BREAK, Library
from tokenmill_worker.tokenizer.huggingface.trimming import Trimmer
from tokenmill_worker.tokenizer.huggingface.vocabulary import merges_of
from tokenmill_worker.tokenizer.spans import Aligner, Spans
from tokenmill_worker.tokenizer.vocabulary import LSTRIP, RSTRIP, WHITESPACE, Vocabulary

# Where a token stands in a document's bytes, and its id.
_Placed = tuple[int, int, int]


class TokenizersEngine:
    name = "tokenizers"

    def __init__(
        self,
        source: Callable[[], bytes],
        vocabulary: Vocabulary,
        load: Callable[[], Library],
        trimmer: Trimmer | None = None,
    ) -> None:
        """`source` gives the file, and `load` the library for it. Neither is called until it is needed."""
        self._source = source
        self._vocabulary = vocabulary
        self._load = load
        self._trimmer = trimmer
        self._ends = guarded_tokens(vocabulary)

    def load(self) -> object:
        return self._trimmer or self._load()

    def trimmed_for(self, document: TextBatch) -> None:
        """`encode` trims for itself."""

    def run(self, work: Callable[[], None]) -> None:
        work()

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        vocabulary = self._vocabulary
        prefix, suffix = (vocabulary.prefix, [*vocabulary.suffix, *append]) if add_special else ([], [*append])
        if len(batch) > 1:
            self._trimmer = None
        plain = batch.trusted is None and batch.literals is None
        ids: list[int] = []
        all_spans: Spans = []
        lengths, refused = np.zeros(len(batch), np.uint64), {}
        for index in range(len(batch)):
            text = batch.text(index)
            try:
                if plain:
                    found, places = self._stretch(text, parse_special, spans)
                else:
                    found, places = self._mixed(excerpt(batch, index), parse_special, spans)
            except RefusedError as error:
                refused[index] = str(error)
                continue
            ids += prefix
            ids += found
            ids += suffix
            lengths[index] = len(prefix) + len(found) + len(suffix)
            if spans:
                all_spans += [(0, 0)] * len(prefix) + places + [(len(text), len(text))] * len(suffix)
        return Documents(
            np.array(ids, vocabulary.dtype),
            offsets_of(lengths),
            spans=np.array(all_spans, np.uint32).reshape(-1, 2) if spans else None,
            refused=refused,
        )

    def decode(self, ids: list[int]) -> str:
        """The library takes an added space only off the start, so it is given each stretch that has one alone."""
        runs = groupby(ids, self._vocabulary.stretch_ends.__contains__)
        return "".join(self._load().decode(list(run)) for _, run in runs)

    def _mixed(self, document: TextBatch, parse_special: bool, spans: bool) -> tuple[list[int], Spans]:
        """A document with trusted parts or ids, of which the library knows nothing."""
        text = document.text(0)
        tokens = [] if document.literals is None else [(at, at, token) for _, at, token in document.literals.tolist()]
        if not parse_special:
            spelled = list(self._spelled(text, tokens))
            trusted = _inside(spelled, [] if document.trusted is None else document.trusted.tolist())
            if not tokens and trusted == spelled:
                ids, places = self._stretch(text, True, spans)
                # A normalizer can make BOS or EOS out of text that does not spell it.
                if sum(map(self._ends.__contains__, ids)) <= sum(token in self._ends for _, _, token in trusted):
                    return ids, places
            tokens = sorted(tokens + trusted, key=lambda token: token[:2])

        ids, places, begin, before = [], [], 0, 0
        for number, (end, after, token) in enumerate([*tokens, (len(text), 0, -1)]):
            attributes = self._vocabulary.attribute(token) if token >= 0 else 0
            if before & RSTRIP:
                begin = end - len(_strip(text[begin:end], str.lstrip))
            stretch = _strip(text[begin:end], str.rstrip) if attributes & LSTRIP else text[begin:end]
            found, within = self._stretch(stretch, parse_special, spans, follows_token=number > 0)
            ids += found
            places += ((begin + first, begin + last) for first, last in within)
            if token >= 0:
                ids.append(token)
                places.append((end, after))
            begin, before = after, attributes
        return ids, places

    def _spelled(self, text: bytes, literals: list[_Placed]) -> Iterator[_Placed]:
        edges = [0, *(at for at, _, _ in literals), len(text)]
        for begin, end in pairwise(edges):
            for match in self._specials.finditer(text, begin, end):
                if self._vocabulary.is_control(token := self._vocabulary.specials[match[0]]):
                    yield *match.span(), token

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
    def _specials(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, self._vocabulary.specials)) or b"(?!)")

    @lazy
    def aligner(self) -> Aligner:
        return aligner_for(json.loads(self._source()), self._vocabulary)

    @lazy
    def _guarded(self) -> Library:
        """The tokenizer with BOS and EOS under names that no text has. T5 and XLM-R have them as ordinary pieces."""
        form = json.loads(self._source())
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
        return Library(json.dumps(form | {"post_processor": None}).encode())


def guarded_tokens(vocabulary: Vocabulary) -> frozenset[int]:
    """BOS and EOS, which plain text must never give, unless one stands for unknown characters or is ordinary text."""
    ends = {vocabulary.bos, vocabulary.eos, *vocabulary.prefix, *vocabulary.suffix} - {vocabulary.unknown}
    # Some settings name a line end or a single sign as EOS. Keeping that from a text would lose it.
    return frozenset(
        token for text, token in vocabulary.specials.items() if token in ends and len(text.decode().strip()) > 1
    )


def _inside(tokens: list[_Placed], ranges: list[list[int]]) -> list[_Placed]:
    starts = [begin for begin, _ in ranges]
    return [token for token in tokens if (row := bisect_right(starts, token[0])) and token[1] <= ranges[row - 1][1]]


def _strip(data: bytes, strip: Callable[[str, str], str]) -> bytes:
    return strip(data.decode(errors="surrogateescape"), WHITESPACE).encode(errors="surrogateescape")
