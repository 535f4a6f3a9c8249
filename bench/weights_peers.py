"""Other ways to losses and embeddings, on one thread: `weights_peers.py KIND PEER MODEL WORK.json RESULT.npy`.

Prints the seconds that the work took, without loading the model. A bare loop is given ids, and the others texts.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Run = Callable[[list[str], list[list[int]]], list]


def mean_loss(logits: np.ndarray, ids: list[int]) -> float:
    total = 0.0
    for row, target in zip(logits, ids[1:], strict=False):
        top = row.max()
        total += top + np.log(np.exp(row - top).sum()) - row[target]
    return total / (len(ids) - 1)


def bare(kind: str, model: str, size: int) -> Run:
    """Full batches of `size` tokens through llama.cpp's C interface, and nothing else."""
    import llama_cpp as c

    c.llama_backend_init()
    weights = c.llama_model_load_from_file(model.encode(), c.llama_model_default_params())
    params = c.llama_context_default_params()
    params.n_ctx, params.n_seq_max, params.kv_unified, params.embeddings = 4096, 64, True, kind == "embed"
    params.n_batch = params.n_ubatch = room = max(size, 512) if kind == "embed" else size
    params.n_threads = params.n_threads_batch = 1
    context, batch = c.llama_init_from_model(weights, params), c.llama_batch_init(room, 0, 1)
    vocabulary, width = c.llama_vocab_n_tokens(c.llama_model_get_vocab(weights)), c.llama_model_n_embd(weights)

    def run(texts: list[str], documents: list[list[int]]) -> list:
        packs: list[list[int]] = []
        for index in sorted(range(len(documents)), key=lambda index: -len(documents[index])):
            roomy = (pack for pack in packs if sum(len(documents[each]) for each in [*pack, index]) <= size)
            if pack := next(roomy, None):
                pack.append(index)
            else:
                packs.append([index])
        results: list = [0.0] * len(documents)
        for pack in packs:
            c.llama_memory_clear(c.llama_get_memory(context), False)
            read = {index: documents[index][: None if kind == "embed" else -1] for index in pack}
            tokens = [(number, index, place) for number, index in enumerate(pack) for place in range(len(read[index]))]
            for start in range(0, len(tokens), room):
                batch.n_tokens = len(call := tokens[start : start + room])
                for at, (number, index, place) in enumerate(call):
                    batch.token[at], batch.pos[at], batch.seq_id[at][0] = documents[index][place], place, number
                    batch.n_seq_id[at] = batch.logits[at] = 1
                assert c.llama_decode(context, batch) == 0
                if kind == "score":
                    logits = np.ctypeslib.as_array(c.llama_get_logits(context), (len(call), vocabulary))
                    for row, (_, index, place) in zip(logits, call, strict=True):
                        results[index] += mean_loss(row[None], documents[index][place : place + 2]) / len(read[index])
            for number, index in enumerate(pack if kind == "embed" else ()):
                results[index] = np.ctypeslib.as_array(c.llama_get_embeddings_seq(context, number), (width,)).copy()
        return results

    return run


def llama_cpp_python(kind: str, model: str) -> Run:
    from llama_cpp import Llama

    options = {"embedding": True, "n_ctx": 512} if kind == "embed" else {"logits_all": True, "n_ctx": 4096}
    llama = Llama(model, n_threads=1, n_threads_batch=1, verbose=False, **options)

    def loss(text: str) -> float:
        llama.reset()
        llama.eval(ids := llama.tokenize(text.encode()))
        return mean_loss(llama.scores[: len(ids) - 1], ids)

    return lambda texts, _: llama.embed(texts) if kind == "embed" else list(map(loss, texts))


def pytorch(kind: str, folder: str, *, device: str = "cpu", threads: int = 1, dtype: str = "bfloat16") -> Run:
    """transformers in `dtype`, or sentence-transformers, in batches of like length."""
    import torch

    torch.set_num_threads(threads)
    batch_tokens = 256 if device == "cpu" else 16_384
    if kind == "embed":
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(folder, device=device)
        encoder.max_seq_length = 512
        if device != "cpu":
            encoder.half()
        return lambda texts, _: list(encoder.encode(texts, batch_size=max(32, batch_tokens // 64)))
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).to(device)

    @torch.inference_mode()
    def run(texts: list[str], documents: list[list[int]]) -> list:
        order, results = sorted(range(len(documents)), key=lambda index: -len(documents[index])), {}
        while order:
            count = max(1, batch_tokens // len(documents[order[0]]))
            batch, order = order[:count], order[count:]
            rows = [torch.tensor(documents[index]) for index in batch]
            # Padding at the end needs no mask, since no token looks ahead.
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100).to(device)
            logits, targets = model(ids.clamp(min=0), use_cache=False).logits[:, :-1], ids[:, 1:]
            values = torch.nn.functional.cross_entropy(
                logits.float().flatten(0, 1), targets.flatten(), reduction="none"
            )
            means = values.view_as(targets).sum(dim=1) / (targets >= 0).sum(dim=1)
            results.update(zip(batch, means.tolist(), strict=True))
        return [results[index] for index in range(len(documents))]

    return run


def main(kind: str, peer: str, model: str, work: str, result: str) -> None:
    texts, documents = json.loads(Path(work).read_text())
    others = {"llama-cpp-python": llama_cpp_python, "pytorch": pytorch}
    run = others[peer](kind, model) if peer in others else bare(kind, model, int(peer))
    run(["Hello world"], [documents[0][:3]])
    started = time.perf_counter()
    values = run(texts, documents)
    print(time.perf_counter() - started)
    np.save(result, np.array(values))


if __name__ == "__main__":
    main(*sys.argv[1:])
