from tests.seams.model import Dataset, Document, Job, RefusedError, Removed, Written, joined
from tests.seams.scene import Scene
from tests.support.words import units

# MinHash may miss a pair that is less alike than this, so the model lets the step choose there.
CERTAIN = 0.95


def draw(scene: Scene) -> Job:
    inputs = scene.inputs()
    options = scene.chance.choice([{}, {}, {"exact": True}, {"threshold": 0.5}])
    others = [each for each in scene.datasets if each not in inputs]
    if others and scene.sometimes(0.4):
        options["against"] = [scene.chance.choice(others)]
    return Job("dedup", inputs, options)


def model(job: Job, written: Written) -> Dataset:
    dataset, older = joined(job.inputs), job.options.get("against", [])
    if any(each.is_chat != dataset.is_chat for each in older):
        raise RefusedError("chats")
    compare = _equality if job.options.get("exact") else _similarity
    staying, removed = [document for each in older for document in each.documents], {}
    for index, document in enumerate(dataset.documents):
        best, place = max((compare(document, other) for other in staying), default=0), index - len(removed)
        if best >= CERTAIN or (
            best >= job.options.get("threshold", 0.8) and written()[place : place + 1] != [document]
        ):
            removed[index] = Removed(document)
        else:
            staying.append(document)
    return dataset.without(removed)


def _equality(one: Document, other: Document) -> float:
    return (one.text, one.stretches) == (other.text, other.stretches)


def _similarity(one: Document, other: Document) -> float:
    """The Jaccard index of their shingles. One that both hold counts only if it ends in something to learn."""
    pair = [[(unit, is_learnt) for text, is_learnt in each.stretches for unit in units(text)] for each in (one, other)]
    if pair[0] == pair[1] or min(map(len, pair)) < 5:
        return pair[0] == pair[1]
    ours, theirs = map(_shingles, pair)
    shared = sum(is_learnt for _, is_learnt in ours & theirs)
    return shared / (shared + len(ours ^ theirs) or 1)


def _shingles(found: list[tuple[str, bool]]) -> set[tuple[tuple[str, ...], bool]]:
    """Each five words and signs in a row, and whether the last is learnt."""
    return {(tuple(unit for unit, _ in found[end - 5 : end]), found[end - 1][1]) for end in range(5, len(found) + 1)}
