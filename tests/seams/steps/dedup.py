from tests.seams.model import Dataset, Document, Job, RefusedError, Removed, Written, joined
from tests.seams.scene import Scene

# MinHash may miss a pair that is less alike than this, so the model lets the step choose there.
CERTAIN = 0.95


def draw(scene: Scene) -> Job:
    inputs = scene.inputs()
    options = scene.chance.choice([{}, {}, {"exact": True}, {"threshold": 0.5}])
    others = [each for each in scene.datasets if each not in inputs and each.vocabulary is inputs[0].vocabulary]
    if others and scene.sometimes(0.4):
        options["against"] = [scene.chance.choice(others)]
    return Job("dedup", inputs, options)


def model(job: Job, written: Written) -> Dataset:
    dataset, older = joined(job.inputs), job.options.get("against", [])
    if any(each.is_chat != dataset.is_chat for each in older):
        raise RefusedError("chats")
    is_exact, threshold = job.options.get("exact", False), job.options.get("threshold", 0.8)
    staying = [_compared(each, document) for each in older for document in each.documents]
    removed = {}
    for index, document in enumerate(dataset.documents):
        own = _compared(dataset, document)
        best = max((float(own == other) if is_exact else similarity(own, other) for other in staying), default=0)
        place = index - len(removed)
        if best >= CERTAIN or (best >= threshold and written()[place : place + 1] != [document]):
            removed[index] = Removed(document)
        else:
            staying.append(own)
    return dataset.without(removed)


Units = list[tuple[object, int]]


def _compared(dataset: Dataset, document: Document) -> Units:
    """Each token, and whether it is learnt."""
    mask = document.mask[len(dataset.prefix) :] if document.mask else [1] * len(dataset.body(document))
    return list(zip(dataset.body(document), mask, strict=True))


def similarity(one: Units, other: Units) -> float:
    """The Jaccard index of their 5-grams. One that both hold counts only if it ends in something to learn."""
    if one == other or min(len(one), len(other)) < 5:
        return float(one == other)
    ours, theirs = _shingles(one), _shingles(other)
    shared = sum(shingle[-1] for shingle in ours & theirs)
    return shared / (shared + len(ours ^ theirs) or 1)


def _shingles(units: Units) -> set[tuple[object, ...]]:
    """Each ends with whether its last unit is learnt."""
    return {(*(unit for unit, _ in units[end - 5 : end]), units[end - 1][1]) for end in range(5, len(units) + 1)}
