from dataclasses import replace

from tests.seams.model import Dataset, Document, Job, RefusedError, Removed, Written, joined
from tests.seams.scene import Scene
from tests.support import stripping


def draw(scene: Scene) -> Job:
    inputs = scene.inputs()
    return Job("strip", inputs, {"model": inputs[0].vocabulary, "repeats": scene.chance.choice([2, 2, 3])})


def model(job: Job, written: Written) -> Dataset:
    dataset = joined(job.inputs)
    if dataset.is_chat:
        raise RefusedError("holds chats")
    if dataset.origins:
        raise RefusedError("Strip first")
    if "chunk_start" in dataset.columns:
        raise RefusedError("holds chunks")
    dataset.require_text()
    texts = stripping.strip([document.text for document in dataset.documents], job.options["repeats"])
    pairs = list(zip(dataset.documents, texts, strict=True))
    documents = [old if text in (None, old.text) else _changed(dataset, old, text) for old, text in pairs]
    removed = {index: Removed(old) for index, (old, text) in enumerate(pairs) if text is None}
    return replace(dataset, documents=documents).without(removed)


def _changed(dataset: Dataset, old: Document, text: str) -> Document:
    encode = dataset.vocabulary.encode
    controls = {*encode(old.text, parse_special=True)} - {*encode(old.text, parse_special=False)}
    ids = encode(text, parse_special=not controls.isdisjoint(dataset.body(old)))
    return replace(old, text=text, ids=dataset.prefix + ids + dataset.suffix)
