from dataclasses import replace

import pytest

from tests.seams.model import Dataset, Job, Written
from tests.seams.scene import Scene
from tests.seams.steps import weights
from tests.support import tiny_models


def draw(scene: Scene) -> Job:
    vocabulary = scene.vocabularies[scene.chance.choice(["encoder", "encoder", "decoder"])]
    inputs, options = weights.draw_inputs(scene, vocabulary)
    if vocabulary.name == "decoder":
        options["pooling"] = "mean"
    return Job("embed", inputs, options)


def model(job: Job, written: Written) -> Dataset:
    dataset, vocabulary = weights.read_inputs(job), job.options["model"]
    documents = []
    for document, found in zip(dataset.documents, written(), strict=True):
        body = dataset.body(document) if dataset.vocabulary is vocabulary else vocabulary.encode(document.text)
        expected = tiny_models.embedding(vocabulary.path, vocabulary.prefix + body + vocabulary.suffix)
        # The last digits depend on the batch, so later steps go by the stored ones.
        assert found.columns["embedding"] == pytest.approx(expected.tolist(), abs=0.01), document
        documents.append(document.with_columns(embedding=found.columns["embedding"]))
    columns = [*(name for name in dataset.columns if name != "embedding"), "embedding"]
    return replace(dataset, documents=documents, columns=columns, origins=dataset.origins | {"embedding": vocabulary})
