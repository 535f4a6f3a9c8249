from dataclasses import replace
from fractions import Fraction

from tests.seams.model import Dataset, Document, Job, RefusedError, Removed, Written, joined
from tests.seams.scene import Scene


def draw(scene: Scene) -> Job:
    inputs = scene.inputs(more=0.7)
    if scene.sometimes(0.3):
        return Job("mix", inputs, {})
    # The model tells a drawn document's dataset by its file.
    apart: list[Dataset] = []
    for each in inputs:
        if not any(_files(each) & _files(other) for other in apart):
            apart.append(each)
    options = {"weights": [scene.chance.choice([0.1, 0.3, 1, 2]) for _ in apart]}
    options |= scene.some(0.4, seed=7, max_epochs=2.5, tokens=max(sum(each.tokens for each in apart) // 3, 300))
    return Job("mix", apart, options)


def model(job: Job, written: Written) -> Dataset:
    whole = joined(job.inputs)
    if "weights" not in job.options:
        return whole
    wanted = _wanted(job)
    try:
        found = written()
    except Exception:
        # Nothing was drawn, which is right only if no dataset has a document as short as its share.
        shortest = [min(len(document.ids) for document in each.documents) for each in job.inputs]
        if all(length > tokens for length, tokens in zip(shortest, wanted, strict=True)):
            raise RefusedError("no document") from None
        raise
    drawn, removed = {}, []
    for dataset, tokens in zip(job.inputs, wanted, strict=True):
        own = [document for document in whole.documents if document.source[0] in _files(dataset)]
        places = [index for index, document in enumerate(found) if document.source[0] in _files(dataset)]
        epochs = tokens // dataset.tokens
        chosen, left = _split(own, [found[index] for index in places[epochs * len(own) :]])
        drawn |= dict(zip(places, own * epochs + chosen, strict=True))
        given = sum(len(document.ids) for document in own * epochs + chosen)
        assert tokens - max(len(document.ids) for document in own) <= given <= tokens
        removed += [] if epochs else map(Removed, left)
    return replace(whole, documents=[drawn[index] for index in range(len(found))], removed=removed)


def _files(dataset: Dataset) -> set[str]:
    return {document.source[0] for document in dataset.documents}


def _wanted(job: Job) -> list[int]:
    """The tokens that each dataset is to give."""
    weights = [Fraction(str(weight)) for weight in job.options["weights"]]
    shares = [weight / sum(weights) for weight in weights]
    allowed = [each.tokens * Fraction(str(job.options.get("max_epochs", 1))) for each in job.inputs]
    size = job.options.get("tokens") or min(most / share for most, share in zip(allowed, shares, strict=True))
    wanted = [int(share * size) for share in shares]
    if not all(allowed) or any(tokens > most for tokens, most in zip(wanted, allowed, strict=True)):
        raise RefusedError("is short by|has no tokens")
    return wanted


def _split(documents: list[Document], found: list[Document]) -> tuple[list[Document], list[Document]]:
    """Those that were found, which must be in their order, and the others."""
    chosen, left = [], []
    for document in documents:
        (chosen if found[len(chosen) : len(chosen) + 1] == [document] else left).append(document)
    assert chosen == found
    return chosen, left
