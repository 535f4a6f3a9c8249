"""One library doing one kind of work, once, in a fresh process. Prints the seconds that it took.

    python bench/calls.py LIBRARY TOKENIZER WORK INPUTS.pickle [SAVE.pickle]

Each library is called in its own fastest way, and the results are saved only for the comparison.
"""

import os
import sys
import time
from itertools import pairwise

BATCH_DOCUMENTS = 1000
CORES = len(os.sched_getaffinity(0))


def tokenmill(path):
    from tokenmill import Tokenizer

    tokenizer = Tokenizer(path)
    # The peers take a spelled control token, such as "<s>" in a manual, for that token.
    return {
        "encode": lambda texts: (tokenizer.encode(text, add_special=False, parse_special=True) for text in texts),
        "batch": lambda texts: tokenizer.encode_batch(texts, add_special=False, parse_special=True),
        "rows": lambda tokens: [ids.tolist() for ids in tokens],
        "decode": lambda rows: (tokenizer.decode(ids) for ids in rows),
    }


def gigatoken(path):
    import gigatoken

    tokenizer = gigatoken.Tokenizer(path)
    backend = tokenizer.backend
    return {
        "encode": lambda texts: (backend.encode(text).tolist() for text in texts),
        "batch": lambda texts: tokenizer.encode_batch(texts, parallel=CORES > 1),
        "rows": lambda rows: rows.to_list(),
        "decode": lambda rows: (backend.decode(ids).decode(errors="replace") for ids in rows),
    }


def fastokens(path):
    import fastokens

    return with_flat_batches(fastokens.Tokenizer.from_file(path))


def snaptokens(path):
    import snaptokens

    return with_flat_batches(snaptokens.Tokenizer.from_file(path, tkz_cache=True))


def with_flat_batches(tokenizer):
    def rows(flat):
        ids = memoryview(flat[0]).cast("I")
        return [ids[start:stop].tolist() for start, stop in pairwise(memoryview(flat[1]).cast("Q"))]

    return {
        "encode": lambda texts: (tokenizer.encode(text).ids for text in texts),
        "batch": tokenizer.encode_batch_flat,
        "rows": rows,
        "decode": lambda rows: (tokenizer.decode(ids) for ids in rows),
    }


def tokenizers(path):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(path).compile()
    return {
        "encode": lambda texts: (tokenizer.encode(text, add_special_tokens=False).ids for text in texts),
        "batch": lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False),
        "rows": lambda encodings: [encoding.ids for encoding in encodings],
        "decode": lambda rows: (tokenizer.decode(ids) for ids in rows),
    }


def tiktoken(path):
    """Made from a byte-level tokenizer.json that splits by one pattern."""
    import json

    import tiktoken

    from tokenmill_worker.tokenizer.huggingface.vocabulary import bytes_of

    with open(path, "rb") as file:
        form = json.load(file)
    [split, _] = form["pre_tokenizer"]["pretokenizers"]
    ranks = {bytes_of(text): token for text, token in form["model"]["vocab"].items()}
    encoding = tiktoken.Encoding(path, pat_str=split["pattern"]["Regex"], mergeable_ranks=ranks, special_tokens={})
    return {
        "encode": lambda texts: map(encoding.encode_ordinary, texts),
        "batch": lambda texts: encoding.encode_ordinary_batch(texts, num_threads=CORES),
        "rows": lambda rows: rows,
        "decode": lambda rows: map(encoding.decode, rows),
    }


LIBRARIES = {
    library.__name__: library for library in (tokenmill, gigatoken, fastokens, snaptokens, tokenizers, tiktoken)
}


def main(library, path, work, inputs_path, save=None):
    started = time.perf_counter()
    calls = LIBRARIES[library](path)
    results = list(calls["encode"](["Hello world"]))
    seconds = time.perf_counter() - started

    import pickle
    from collections import deque

    if work != "start":
        with open(inputs_path, "rb") as file:
            inputs = pickle.load(file)
        if work == "batch":
            calls["batch"](["What a first batch imports is part of starting."])
            batches = [inputs[start : start + BATCH_DOCUMENTS] for start in range(0, len(inputs), BATCH_DOCUMENTS)]
            outputs = map(calls["batch"], batches)
        else:
            outputs = calls[work](inputs)
        started = time.perf_counter()
        # Results are dropped as they come, as in a program that uses them, unless they are to be compared.
        results = list(deque(outputs, maxlen=None if save else 0))
        seconds = time.perf_counter() - started
    if save:
        with open(save, "wb") as file:
            pickle.dump(
                [row for batch in results for row in calls["rows"](batch)] if work == "batch" else results, file
            )
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
