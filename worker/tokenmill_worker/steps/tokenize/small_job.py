"""Stores a small job's result as a dataset of one part."""

from dataclasses import replace

import numpy as np
from xxhash import xxh3_64

from tokenmill import layout
from tokenmill.documents import mend
from tokenmill.jobs import TokenizeSpec, new_run
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.steps.tokenize.planning import describe
from tokenmill_worker.store.manifest import write_manifest
from tokenmill_worker.store.pages import Pager
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.store.plans import Draft
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.unspelled import UnspelledTexts

# What `Dataset.source` gives as the file. The line is the document's place in the list.
SOURCE = "<documents>"


def write_documents(
    spec: TokenizeSpec, tokenizer: ModelTokenizer, engine: str, tokens: Documents, *, text_bytes: int
) -> layout.Json:
    """Returns the manifest. The arrays' hash stands for the inputs, so a repeat finds its own plan."""
    assert spec.out is not None
    is_chat = tokens.mask is not None
    prefix, suffix = tokenizer.added(add_special=spec.add_special, chat=is_chat)
    content = xxh3_64()
    # Only a plain text is at hand here. Any other document's text is what its ids spell.
    texts = [mend(document).encode() for document in spec.documents if isinstance(document, str)]
    if has_text := len(texts) == len(tokens):
        unspelled = UnspelledTexts(tokenizer, spec.engine, len(prefix), len(suffix), parse_special=spec.parse_special)
        tokens = replace(tokens, texts=unspelled.find(TextBatch.of(texts), tokens))
        content.update(b"".join(texts))
    for array in (tokens.ids, tokens.offsets, tokens.mask):
        content.update(b"" if array is None else array.data)
    with Pager() as shards:
        shards.add({"slices": [{"location": SOURCE, "size": 0, "version": "", "start": 0, "stop": 0}]})
        draft = Draft(
            options={"documents": content.hexdigest(), "add_special": spec.add_special},
            fingerprint=tokenizer.fingerprint,
            run=spec.run or new_run(),
            size=text_bytes,
            shards=shards,
        )
        folder, _ = draft.claim(spec.out, overwrite=spec.overwrite, tick=lambda: None)
    sources = np.stack([np.zeros(len(tokens), np.uint64), np.arange(1, len(tokens) + 1, dtype=np.uint64)], axis=1)
    with PartWriter(folder, 0, 0) as writer:
        writer.add(replace(tokens, sources=sources).counted(text_bytes=text_bytes))
        fallback_reason = tokenizer.fallback_reason if spec.engine == "auto" else None
        writer.commit(engine=engine, fallback_reason=fallback_reason, last=True, lines=len(tokens))
    facts = {
        **describe(folder, tokenizer, spec.model, prefix, suffix),
        "has_text": has_text,
        "mask": is_chat,
        "kept": [],
        "input_bytes": text_bytes,
        "skipped": {"count": 0, "files": []},
    }
    return write_manifest(folder, facts)
