"""Real models at f32, against transformers and sentence-transformers on the same ids."""

import numpy as np
import pytest

from tests.support import models
from tokenmill import Chat
from tokenmill_worker.llama.inference import embeddings, losses
from tokenmill_worker.llama.weights import Weights
from tokenmill_worker.llama.weights_file import WeightsFile
from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import llama_source

pytestmark = pytest.mark.extended


def texts() -> list[str]:
    prose = (llama_source() / "docs" / "build.md").read_text()
    return [*prose.split("\n\n")[:14], "Hi", "Привет, мир! 你好。", prose[3000:4200]]


def test_losses_are_those_of_transformers():
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    theirs = AutoModelForCausalLM.from_pretrained(models.original(models.SMOLLM2), dtype=torch.float32)

    def token_losses(ids):
        ids = torch.tensor(ids.tolist())
        with torch.inference_mode():
            logits = theirs(ids[None]).logits[0, :-1]
        return torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none").numpy()

    path = models.converted(models.SMOLLM2, "f32")
    tokenizer, weights = ModelTokenizer(path), Weights(WeightsFile(str(path)))
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts()[:4])]
    tokens = tokenizer.encode_batch([*texts(), "\n\n".join(texts()), Chat(turns[:2]), Chat(turns)])
    documents = [np.array(tokens.ids(index)) for index in range(len(tokens))]
    masks = [np.ones(len(ids), bool) for ids in documents[:-2]]
    masks += [np.array(list(tokens.mask(index)), bool) for index in (len(tokens) - 2, len(tokens) - 1)]
    assert len(documents[-3]) > weights.batch and not masks[-1].all()
    expected = [
        token_losses(ids)[mask[1:]].mean() if len(ids) > 1 else np.nan
        for ids, mask in zip(documents, masks, strict=True)
    ]
    values, _ = losses(weights, documents, masks, context=8192)
    print("largest difference", np.nanmax(abs(values - expected)))
    np.testing.assert_allclose(values, expected, atol=0.005)

    ids = documents[-3][:300]
    windows = [token_losses(ids[begin : begin + 128])[63 if begin else 0 :] for begin in (0, 64, 128, 192)]
    assert losses(weights, [ids], context=128)[0][0] == pytest.approx(np.concatenate(windows).mean(), abs=0.005)


@pytest.mark.parametrize("repository", [models.MINILM, models.E5])
def test_embeddings_are_those_of_sentence_transformers(repository):
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    theirs = SentenceTransformer(str(models.original(repository)), device="cpu")
    path = models.converted(repository, "f32")
    tokenizer, file = ModelTokenizer(path), WeightsFile(str(path))
    documents = [np.array(tokenizer.encode(text)) for text in ["", *texts()]]
    rows = embeddings(Weights(file), documents, pooling=file.pooling(None))
    cosines = []
    for ids, row in zip(documents, rows, strict=True):
        batch = torch.tensor([ids.tolist()])
        with torch.inference_mode():
            vector = theirs({"input_ids": batch, "attention_mask": torch.ones_like(batch)})["sentence_embedding"][0]
        cosines.append(row @ torch.nn.functional.normalize(vector, dim=0).numpy())
    print("lowest cosine", min(cosines))
    assert min(cosines) >= 0.9995
