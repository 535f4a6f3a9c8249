"""Tiny models with random weights, and the obvious way to run them: one document at a time, in a fresh context."""

import string
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from tests.support.small_vocabularies import BYTE_SPELLINGS, CONTROL, NORMAL, UNKNOWN

WIDTH = 32
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
WORDS = ["the", "mill", "river", "grinds", "wheat", "slowly", "at", "night", "query", "and", "stone", "turns"]


def sentences(count: int, *, longest: int = 12, seed: int = 0) -> list[str]:
    chance = np.random.default_rng(seed)
    return [" ".join(chance.choice(WORDS, chance.integers(1, longest + 1))) + "." for _ in range(count)]


def decoder(
    path: Path, *, seed: int = 0, context: int = 2048, spare_tokens: int = 0, width: int = WIDTH, **split
) -> Path:
    """A Llama with a byte-level BPE that adds BOS. `split` are options of `GGUFWriter`."""
    writer = _writer(path, "llama", context, width, **split)
    writer.add_layer_norm_rms_eps(1e-5)
    merges = [f"Ġ {letter}" for letter in string.ascii_lowercase]
    plain = [*BYTE_SPELLINGS, *(merge.replace(" ", "") for merge in merges), *(f"x{n}" for n in range(spare_tokens))]
    controls = ["<s>", "</s>", "<|user|>", "<|assistant|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(controls + plain)
    writer.add_token_types([CONTROL] * len(controls) + [NORMAL] * len(plain))
    writer.add_token_merges(merges)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_add_bos_token(True)
    writer.add_chat_template(TEMPLATE)
    layer = {f"{name}.weight": (width, width) for name in ("attn_q", "attn_k", "attn_v", "attn_output")}
    layer |= {f"ffn_{name}.weight": (width, width) for name in ("gate", "up", "down")}
    layer |= {"attn_norm.weight": (width,), "ffn_norm.weight": (width,)}
    shapes = {"token_embd.weight": (len(controls + plain), width), "output_norm.weight": (width,)}
    return _finish(path, writer, shapes, layer, seed)


def encoder(path: Path, *, seed: int = 0, context: int = 512) -> Path:
    """A BERT with WordPiece and mean pooling."""
    writer = _writer(path, "bert", context, WIDTH)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(1)
    plain = [*string.ascii_lowercase, *(f"▁{word}" for word in [*string.ascii_lowercase, *WORDS, ".", ":"])]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *plain])
    writer.add_token_types([CONTROL, UNKNOWN, CONTROL, CONTROL, CONTROL] + [NORMAL] * len(plain))
    for name, token in {"unk": 1, "bos": 2, "sep": 3, "mask": 4}.items():
        getattr(writer, f"add_{name}_token_id")(token)
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")
    layer = {f"{name}.weight": (WIDTH, WIDTH) for name in matrices}
    layer |= {f"{name}_output_norm.{kind}": (WIDTH,) for name in ("attn", "layer") for kind in ("weight", "bias")}
    shapes = {"token_embd.weight": (len(plain) + 5, WIDTH), "position_embd.weight": (context, WIDTH)}
    shapes |= {"token_embd_norm.weight": (WIDTH,), "token_embd_norm.bias": (WIDTH,)}
    return _finish(path, writer, shapes, layer, seed)


def _writer(path: Path, architecture: str, context: int, width: int, **split) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, architecture, **split)
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(2)
    writer.add_head_count(2)
    return writer


def _finish(path: Path, writer: gguf.GGUFWriter, shapes: dict, layer: dict, seed: int) -> Path:
    chance = np.random.default_rng(seed)
    for name, shape in (shapes | {f"blk.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}).items():
        values = chance.normal(name.endswith("norm.weight"), shape[-1] ** -0.5, shape)
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


@contextmanager
def _run(path: Path, ids: Sequence[int], **options) -> Iterator[llama_cpp.Llama]:
    size = max(len(ids), 32)
    llama = llama_cpp.Llama(
        str(path), n_ctx=size, n_batch=size, n_ubatch=size, n_threads_batch=1, verbose=False, **options
    )
    try:
        llama._batch.set_batch(list(ids), 0, logits_all=True)
        llama._ctx.decode(llama._batch)
        yield llama
    finally:
        llama.close()


def token_losses(path: Path, ids: Sequence[int]) -> np.ndarray:
    """Of every token but the first."""
    with _run(path, ids) as llama:
        logits = np.ctypeslib.as_array(llama._ctx.get_logits(), (len(ids), llama.n_vocab())).astype(np.float64)
    return np.log(np.exp(logits[:-1]).sum(axis=1)) - logits[np.arange(len(ids) - 1), list(ids[1:])]


def loss(path: Path, ids: Sequence[int], mask: Sequence[int] | None = None) -> float:
    values = token_losses(path, ids) if len(ids) > 1 else np.empty(0)
    values = values if mask is None else values[np.array(mask[1:], bool)]
    return values.mean() if len(values) else np.nan


def embedding(path: Path, ids: Sequence[int], pooling: str = "mean") -> np.ndarray:
    """Pooled here, from each token's vector."""
    with _run(path, ids, embedding=True, pooling_type=llama_cpp.LLAMA_POOLING_TYPE_NONE) as llama:
        rows = np.ctypeslib.as_array(llama._ctx.get_embeddings(), (len(ids), llama.n_embd())).copy()
    row = {"mean": rows.mean(axis=0), "cls": rows[0], "last": rows[-1]}[pooling]
    return row / np.linalg.norm(row)
