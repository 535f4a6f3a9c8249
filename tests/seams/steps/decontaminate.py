from tests.seams.model import Dataset, Document, Job, RefusedError, Removed, Written, joined
from tests.seams.scene import Scene
from tests.support.words import items_held


def draw(scene: Scene) -> Job:
    """Items are plain text, in any vocabulary. Chats as items are left to the step's own tests."""
    inputs = scene.inputs()
    others = [each for each in scene.datasets if each not in inputs and not each.is_chat]
    if not others or scene.sometimes(0.5):
        others = [scene.new_test_set()]
    options = {"against": [scene.chance.choice(others)]} | scene.some(0.4, ngram=5, overlap=0.2)
    return Job("decontaminate", inputs, options)


def model(job: Job, written: Written) -> Dataset:
    dataset, items = joined(job.inputs), [item for each in job.options["against"] for item in each.documents]
    shares = items_held(list(map(_text, items)), list(map(_text, dataset.documents)), job.options.get("ngram", 8))
    if not shares[0]:
        raise RefusedError("too short")
    removed = {}
    for index, (document, held) in enumerate(zip(dataset.documents, shares, strict=True)):
        most = max(held.values())
        if most > job.options.get("overlap", 0.5):
            matches = {items[item].source for item, share in held.items() if share == most}
            removed[index] = Removed(document, matches.pop() if len(matches) == 1 else None, most)
    return dataset.without(removed)


def _text(document: Document) -> str:
    return "\n".join(text for text, _ in document.stretches)
