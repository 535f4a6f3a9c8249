"""One peer turning a JSONL file into an array of ids, doing no more than that takes.

    python bench/peers.py PEER TOKENIZER CORPUS [SAVE.npz]

Each imports only its own packages, since start-up is measured too. Ids are saved only for the comparison. It prints the
seconds that it took after loading, which each function marks by its `yield`.
"""

import sys
import time

BATCH_BYTES = 4_000_000


def batches(corpus):
    import orjson

    with open(corpus, "rb") as file:
        while lines := file.readlines(BATCH_BYTES):
            yield [orjson.loads(line)["text"] for line in lines]


def gigatoken(tokenizer, corpus, keep):
    import gigatoken

    encoder = gigatoken.Tokenizer(tokenizer)
    yield
    rows = encoder.encode_files(gigatoken.JsonlFileSource([corpus]), parallel=False)
    if keep:
        import awkward

        keep(awkward.to_numpy(awkward.flatten(rows)), awkward.to_numpy(awkward.num(rows)))


def fastokens(tokenizer, corpus, keep):
    import fastokens

    return flat_batches(fastokens.Tokenizer.from_file(tokenizer), corpus, keep)


def snaptokens(tokenizer, corpus, keep):
    import snaptokens

    return flat_batches(snaptokens.Tokenizer.from_file(tokenizer), corpus, keep)


def flat_batches(encoder, corpus, keep):
    yield
    for texts in batches(corpus):
        ids, offsets = encoder.encode_batch_flat(texts)
        if keep:
            import numpy as np

            keep(np.frombuffer(ids, np.uint32), np.diff(np.frombuffer(offsets, np.uint64)))


def tokenizers(tokenizer, corpus, keep):
    import tokenizers

    encoder = tokenizers.Tokenizer.from_file(tokenizer).compile()
    yield
    for texts in batches(corpus):
        encodings = encoder.encode_batch(texts, add_special_tokens=False)
        if keep:
            rows = [encoding.ids for encoding in encodings]
            keep([token for row in rows for token in row], [len(row) for row in rows])


def llama_cpp(model, corpus, keep):
    import ctypes

    import llama_cpp

    silence = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(silence, None)
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    vocab = llama_cpp.llama_model_get_vocab(llama_cpp.llama_model_load_from_file(model.encode(), params))
    yield
    for texts in batches(corpus):
        for text in texts:
            data = text.encode()
            ids = (ctypes.c_int32 * (len(data) + 8))()
            count = llama_cpp.llama_tokenize(vocab, data, len(data), ids, len(ids), False, False)
            if keep:
                keep(ids[:count], [count])


PEERS = {
    "gigatoken": gigatoken,
    "fastokens": fastokens,
    "snaptokens": snaptokens,
    "tokenizers": tokenizers,
    "llama.cpp": llama_cpp,
}

if __name__ == "__main__":
    peer, tokenizer, corpus, *save = sys.argv[1:]
    kept = []
    work = PEERS[peer](tokenizer, corpus, (lambda *batch: kept.append(batch)) if save else None)
    next(work)
    started = time.perf_counter()
    next(work, None)
    print(time.perf_counter() - started)
    if save:
        import numpy as np

        ids, lengths = (
            np.concatenate([np.asarray(part, np.uint32) for part in column]) for column in zip(*kept, strict=True)
        )
        np.savez(save[0], ids=ids, lengths=lengths)
