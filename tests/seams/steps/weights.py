"""What the models of `score` and `embed` share."""

from typing import Any

from tests.seams.model import Dataset, Files, Job, RefusedError, joined
from tests.seams.scene import Scene
from tests.seams.steps import tokenize
from tests.seams.vocabularies import Vocabulary

_READING = ("model", "chat", "keep", "max_rejects", "parse_special")


def draw_inputs(scene: Scene, vocabulary: Vocabulary) -> tuple[list[Any], dict[str, Any]]:
    """Datasets or files, and the options that read them."""
    inputs = scene.inputs()
    if scene.sometimes(0.75):
        return inputs, {"model": vocabulary}
    files = scene.new_files(is_chat=bool(vocabulary.turn) and scene.sometimes(0.3))
    return [files], {"model": vocabulary} | tokenize.draw_reading(scene, files) | (
        {"chat": True} if files.is_chat else {}
    )


def read_inputs(job: Job) -> Dataset:
    if isinstance(job.inputs[0], Files):
        return tokenize.model(Job("tokenize", job.inputs, {k: v for k, v in job.options.items() if k in _READING}))
    dataset = joined(job.inputs)
    if dataset.vocabulary is not job.options["model"]:
        if dataset.is_chat:
            raise RefusedError("chat")
        dataset.require_text()
    return dataset


def refuse_taken(dataset: Dataset, name: str) -> None:
    if name in dataset.columns:
        raise RefusedError("already")
