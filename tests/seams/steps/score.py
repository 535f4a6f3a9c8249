from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from tests.seams.model import Dataset, Job, Written
from tests.seams.scene import Scene
from tests.seams.steps import weights
from tests.support import tiny_models

MODELS_CONTEXT = 2048


def draw(scene: Scene) -> Job:
    inputs, options = weights.draw_inputs(scene, scene.vocabularies["decoder"])
    return Job("score", inputs, options | scene.some(0.2, context=128, column="loss_2"))


def model(job: Job, written: Written) -> Dataset:
    dataset, vocabulary = weights.read_inputs(job), job.options["model"]
    context = job.options.get("context", MODELS_CONTEXT)
    name = job.options.get("column", "loss")
    count_name = "scored" if name == "loss" else f"{name}_scored"
    weights.refuse_taken(dataset, name)
    documents = []
    for document, found in zip(dataset.documents, written(), strict=True):
        ids = document.ids if dataset.vocabulary is vocabulary else vocabulary.encode(document.text, add_special=True)
        losses = _losses(vocabulary.path, ids, context, vocabulary.prefix)
        if document.mask:
            losses = [loss for loss, is_learnt in zip(losses, document.mask[1:], strict=True) if is_learnt]
        # The last digits depend on the batch, so later steps go by the stored ones.
        loss = found.columns[name]
        assert loss == (pytest.approx(sum(losses) / len(losses), abs=0.01) if losses else None), document
        documents.append(document.with_columns(**{name: loss, count_name: len(losses)}))
    columns = [*dataset.columns, name, count_name]
    return replace(dataset, documents=documents, columns=columns, origins=dataset.origins | {name: context})


def _losses(path: Path, ids: list[int], context: int, bos: list[int]) -> list[float]:
    """Of every token but the first, each from the first window that holds it."""
    losses: list[float] = []
    start = 0
    while len(losses) < len(ids) - 1:
        window = ids[start : start + context]
        if ids[:1] == bos:
            window = bos + window[1:]
        losses += _window_losses(path, tuple(window))[len(losses) - start :]
        start += context // 2
    return losses


@cache
def _window_losses(path: Path, ids: tuple[int, ...]) -> list[float]:
    return tiny_models.token_losses(path, ids).tolist()
