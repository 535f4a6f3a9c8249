"""The token that parts documents, in the formats whose trainers join them end to end."""

from dataclasses import dataclass, replace

import numpy as np

from tokenmill.dataset import Dataset
from tokenmill.errors import UsageError
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import Documents


@dataclass(frozen=True, slots=True, kw_only=True)
class Delimiter:
    id: int
    # "before" or "after" each document.
    place: str
    # False if the dataset has it in that place already.
    added: bool
    # Whether the token that ends each stored document gives way to it.
    replaces_end: bool

    def apply(self, rows: Documents) -> Documents:
        ids, offsets, steps = rows.ids, rows.offsets.view(np.int64), np.arange(len(rows.offsets))
        if self.replaces_end:
            ids, offsets = np.delete(ids, offsets[1:] - 1), offsets - steps
        if self.added:
            ids, offsets = (
                np.insert(ids, offsets[:-1] if self.place == "before" else offsets[1:], self.id),
                offsets + steps,
            )
        return replace(rows, ids=ids, offsets=offsets.view(np.uint64))

    def to_json(self, dataset: Dataset) -> Json:
        text = dataset.vocabulary[self.id].decode(errors="backslashreplace")
        return {"id": self.id, "text": text, "place": self.place, "added": self.added}


def choose_delimiter(dataset: Dataset, place: str, text: str | None) -> Delimiter:
    prefix, suffix = dataset.manifest["prefix"], dataset.manifest["suffix"]
    # llm.c parts Llama 3's documents with the BOS that its tokenizer adds.
    stored = prefix[:1] if place == "before" else suffix[-1:]
    if text is None:
        token = next(iter([*stored, *suffix[-1:]]), dataset.manifest["vocabulary"]["eos"])
        if token is None:
            raise UsageError(
                f"The model has no EOS token to put between documents. Name one with {option('eos_token')}."
            )
    elif (token := dataset.vocabulary.find(text.encode(errors="surrogatepass"))) is None:
        raise UsageError(f"{option('eos_token', text)} is not one token of the dataset's model. Check its spelling.")
    added = stored != [token]
    return Delimiter(id=token, place=place, added=added, replaces_end=added and bool(suffix))
