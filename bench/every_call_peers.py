"""One library's side of bench.every_call. Prints JSON with each call's seconds, and a hash of its results.

    python bench/every_call_peers.py GROUP LIBRARY FOLDER INPUTS.pickle PEERS_SITE_PACKAGES

Where a peer has no such call, it gets the line or two that its users write.
"""

import hashlib
import json
import pickle
import statistics
import sys
import time
from collections import deque
from functools import partial
from itertools import pairwise

import numpy as np

OPEN, CLOSE = "<|start_header_id|>user<|end_header_id|>\n\n", "<|eot_id|>"
ROOM = 512
# The inputs of each call, and how they are given to it.
CALLS = {
    "`encode` of a post": ("posts", str),
    "`count` of a post": ("posts", str),
    "`encode_batch` of one post": ("posts", lambda text: [text]),
    "`count_batch` of 20 pages": ("pages", None),
    "`encode` with `Trusted` parts": ("posts", str),
    "`encode` of a chat of one turn": ("posts", lambda text: [{"role": "user", "content": text}]),
    "`render` of that chat": ("posts", lambda text: [{"role": "user", "content": text}]),
    "`offsets` of a post": ("posts", str),
    "`offsets` of a page": ("pages", str),
    "`truncate` of a page": ("pages", str),
    "`chunks` of a page": ("pages", str),
    "`chunks` of 100 kB of base64": ("base64", str),
    "`decode` of a post": ("post ids", list),
    "`decode` of a NumPy array": ("page ids", lambda ids: np.array(ids, np.uint32)),
    "`decode` of a list of NumPy integers": ("post ids", lambda ids: list(np.array(ids))),
    "`decode` with `skip_special`": ("post ids", list),
    "`decode_batch` of 20 pages": ("page ids", None),
    "`stream` of a post": ("post ids", list),
    "`piece`": ("ids", int),
    "`token_id`": ("words", str),
}
# Peers cut between any two tokens, with no care for words, characters or what a chunk encodes to.
UNCOMPARED = ("`truncate` of a page", "`chunks` of a page", "`chunks` of 100 kB of base64")
# Only in Unigram's offsets do many texts go to the library, so only there does its version matter to tokenmill.
ON_OLD = "tokenmill on 0.23"
EXTENDED = ("tokenizers 0.23", "transformers", ON_OLD)


def tokenmill(folder):
    from tokenmill import Chat, Tokenizer, Trusted

    tokenizer, opening, closing = Tokenizer(folder), Trusted(OPEN), Trusted(CLOSE)

    def stream(ids):
        decoder = tokenizer.stream()
        return "".join(map(decoder.push, ids)) + decoder.end()

    return {
        "`encode` of a post": lambda text: tokenizer.encode(text, add_special=False),
        "`count` of a post": lambda text: tokenizer.count(text, add_special=False),
        "`encode_batch` of one post": lambda texts: tokenizer.encode_batch(texts, add_special=False),
        "`count_batch` of 20 pages": lambda texts: tokenizer.count_batch(texts, add_special=False),
        "`encode` with `Trusted` parts": lambda text: tokenizer.encode([opening, text, closing], add_special=False),
        "`encode` of a chat of one turn": lambda turns: tokenizer.encode(Chat(turns, add_generation_prompt=True)),
        "`render` of that chat": lambda turns: tokenizer.render(Chat(turns, add_generation_prompt=True)),
        **named("`offsets` of", lambda text: tokenizer.offsets(text, add_special=False)),
        "`truncate` of a page": lambda text: tokenizer.truncate(text, ROOM),
        **named("`chunks` of", lambda text: tokenizer.chunks(text, ROOM)),
        **named("`decode` of", tokenizer.decode),
        "`decode` with `skip_special`": lambda ids: tokenizer.decode(ids, skip_special=True),
        "`decode_batch` of 20 pages": tokenizer.decode_batch,
        "`stream` of a post": stream,
        "`piece`": tokenizer.piece,
        "`token_id`": tokenizer.token_id,
    }


def named(start, call):
    return {name: call for name in CALLS if name.startswith(start)}


def made_of(folder, encode, decode):
    """The calls that users make out of `encode` and `decode`. Chats render in Jinja's sandbox, as in transformers."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def windows(text):
        ids = encode(text)
        return [decode(ids[start : start + ROOM]) for start in range(0, len(ids), ROOM)]

    def render(turns):
        return template.render(messages=turns, bos_token="<|begin_of_text|>", add_generation_prompt=True)

    with open(f"{folder}/chat_template.jinja") as file:
        template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(file.read())
    return {
        "`encode` of a post": encode,
        "`count` of a post": lambda text: len(encode(text)),
        # Unlike `Trusted`, this lets the text spell control tokens.
        "`encode` with `Trusted` parts": lambda text: encode(OPEN + text + CLOSE),
        "`encode` of a chat of one turn": lambda turns: encode(render(turns)),
        "`render` of that chat": render,
        "`truncate` of a page": lambda text: decode(encode(text)[:ROOM]),
        **named("`chunks` of", windows),
        **named("`decode` of", decode),
    }


def gigatoken(folder):
    import gigatoken

    tokenizer = gigatoken.Tokenizer(f"{folder}/tokenizer.json")
    backend, pieces, like_transformers = tokenizer.backend, tokenizer.vocab, tokenizer.as_hf()
    calls = made_of(
        folder, lambda text: backend.encode(text).tolist(), lambda ids: backend.decode(ids).decode(errors="replace")
    )
    return calls | {
        "`count` of a post": lambda text: len(backend.encode(text)),
        "`encode_batch` of one post": lambda texts: tokenizer.encode_batch_list(texts, parallel=False),
        "`count_batch` of 20 pages": lambda texts: [len(backend.encode(text)) for text in texts],
        "`decode` with `skip_special`": lambda ids: like_transformers.decode(ids, skip_special_tokens=True),
        "`piece`": lambda token: pieces[token],
        "`token_id`": like_transformers.convert_tokens_to_ids,
    }


def fastokens(folder):
    import fastokens

    return like_fastokens(folder, fastokens)


def snaptokens(folder):
    import snaptokens

    return like_fastokens(folder, snaptokens)


def like_fastokens(folder, library):
    tokenizer = library.Tokenizer.from_file(f"{folder}/tokenizer.json")

    def stream(ids):
        decoder = library._native.DecodeStream(skip_special_tokens=False)
        return "".join([decoder.step(tokenizer, token) or "" for token in ids])

    def count(texts):
        return [stop - start for start, stop in pairwise(memoryview(tokenizer.encode_batch_flat(texts)[1]).cast("Q"))]

    return made_of(folder, lambda text: tokenizer.encode(text).ids, tokenizer.decode) | {
        "`encode_batch` of one post": tokenizer.encode_batch,
        "`count_batch` of 20 pages": count,
        "`decode` with `skip_special`": lambda ids: tokenizer.decode(ids, skip_special_tokens=True),
        "`decode_batch` of 20 pages": tokenizer.decode_batch,
        "`stream` of a post": stream,
        "`token_id`": tokenizer.token_to_id,
    }


def tokenizers(folder):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()

    def stream(ids):
        step = tokenizer.decode_stream().step
        return "".join([step(token) or "" for token in ids])

    return made_of(folder, lambda text: tokenizer.encode(text, add_special_tokens=False).ids, tokenizer.decode) | {
        "`encode_batch` of one post": lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False),
        "`count_batch` of 20 pages": lambda texts: list(
            map(len, tokenizer.encode_batch(texts, add_special_tokens=False))
        ),
        "`decode` with `skip_special`": lambda ids: tokenizer.decode(ids, skip_special_tokens=True),
        "`decode_batch` of 20 pages": lambda rows: list(map(tokenizer.decode, rows)),
        "`stream` of a post": stream,
        "`token_id`": tokenizer.token_to_id,
    }


def old_tokenizers(folder):
    """Only this version has offsets. The newer one is faster at all else."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.post_processor = None
    tokenizer.no_truncation()
    return named("`offsets` of", lambda text: tokenizer.encode(text).offsets) | {"`token_id`": tokenizer.token_to_id}


def transformers(folder):
    from transformers import PreTrainedTokenizerFast

    apply = partial(PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template, add_generation_prompt=True)
    return {
        "`encode` of a chat of one turn": partial(apply, return_dict=False),
        "`render` of that chat": partial(apply, tokenize=False),
    }


def tiktoken(folder):
    """Llama 3's makers publish its vocabulary for tiktoken."""
    import tiktoken

    from tokenmill import Tokenizer

    with open(f"{folder}/tokenizer.json") as file:
        form = json.load(file)
    ranks = dict(
        zip(map(Tokenizer(folder).piece, form["model"]["vocab"].values()), form["model"]["vocab"].values(), strict=True)
    )
    encoding = tiktoken.Encoding(
        "llama3",
        pat_str=form["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"],
        mergeable_ranks=ranks,
        special_tokens={token["content"]: token["id"] for token in form["added_tokens"]},
    )
    return {
        "`encode` of a post": encoding.encode_ordinary,
        **named("`decode` of", encoding.decode),
        "`decode_batch` of 20 pages": lambda rows: list(map(encoding.decode, rows)),
        "`piece`": encoding.decode_single_token_bytes,
        "`token_id`": encoding.encode_single_token,
    }


def repeated(calls, inputs, names):
    found = {}
    for name in filter(calls.__contains__, names):
        kind, form = CALLS[name]
        arguments = list(map(form, inputs[kind])) if form else [inputs[kind]]
        results = list(map(calls[name], arguments))
        seconds = statistics.median(timed(calls[name], arguments) for _ in range(5))
        found[name] = {"seconds": seconds / len(arguments), "hash": hash_of(results)}
    return found


def timed(call, arguments):
    started = time.perf_counter()
    deque(map(call, arguments), maxlen=0)
    return time.perf_counter() - started


def hash_of(results):
    def plain(value):
        return (
            value.hex() if isinstance(value, bytes) else value.tolist() if hasattr(value, "tolist") else ids_of(value)
        )

    def ids_of(value):
        return value.ids if isinstance(getattr(value, "ids", None), list) else list(value)

    return hashlib.sha256(json.dumps(results, default=plain).encode()).hexdigest()


def once(call, texts, ids_of=lambda result: result):
    """One pass in batches of 1,000, as `datasets.map` makes them."""
    call(["What a first call imports is part of starting."] * 2)
    batches = [texts[start : start + 1000] for start in range(0, len(texts), 1000)]
    seconds = timed(call, batches)
    size = sum(len(text.encode()) for text in texts)
    return {"seconds": seconds, "bytes": size, "hash": hash_of(ids_of(call(texts[:: 1 + len(texts) // 300])))}


def beside_tiktoken(library, folder, inputs):
    import tiktoken

    import tokenmill

    texts, encoding = inputs["languages"], tiktoken.get_encoding("o200k_base")
    if library == "tiktoken":
        # On one core, this is faster than its own batch call.
        call = lambda batch: list(map(encoding.encode_ordinary, batch))  # noqa: E731
    else:
        call = tokenmill.Tokenizer(encoding).encode_batch
    return {"A batch of many languages": once(call, texts)}


def in_transformers(library, folder, inputs):
    from transformers import AutoTokenizer

    if library in ("fastokens", "snaptokens"):
        __import__(library).patch_transformers()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if library == "tokenmill":
        tokenizer = __import__(library).accelerate(tokenizer)
    elif library == "gigatoken":
        tokenizer = __import__(library).Tokenizer(tokenizer).as_hf()
    return {
        f"A list of texts: {kind}": once(tokenizer, texts, lambda it: it["input_ids"]) for kind, texts in inputs.items()
    }


LIBRARIES = {
    library.__name__: library
    for library in (tokenmill, gigatoken, fastokens, snaptokens, tokenizers, tiktoken, transformers)
}
LIBRARIES["tokenizers 0.23"] = old_tokenizers
GROUPS = {
    "calls": tuple(LIBRARIES),
    "offsets": ("tokenmill", ON_OLD, "tokenizers 0.23"),
    "tiktoken": ("tokenmill", "tiktoken"),
    "accelerate": ("tokenmill", "transformers", "gigatoken", "fastokens", "snaptokens"),
}


def main(group, library, folder, inputs_path, peers_packages):
    # Last, so that the peers are found beside transformers, and their version of tokenizers is not.
    sys.path.append(peers_packages)
    with open(inputs_path, "rb") as file:
        inputs = pickle.load(file)
    if group in ("calls", "offsets"):
        calls = (tokenmill if library == ON_OLD else LIBRARIES[library])(folder)
        found = repeated(calls, inputs, CALLS if group == "calls" else named("`offsets`", None))
    else:
        found = (beside_tiktoken if group == "tiktoken" else in_transformers)(library, folder, inputs)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
