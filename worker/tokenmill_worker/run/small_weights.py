"""Small jobs that run the weights. All that wait together, and can share a context, go through it as one batch."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenmill import limits
from tokenmill.errors import LimitError, TokenmillError
from tokenmill.jobs import EmbedSpec, ScoreSpec, TokenizeSpec
from tokenmill.results import PackedValues
from tokenmill_worker.documents import Documents
from tokenmill_worker.llama.inference import embeddings, losses
from tokenmill_worker.llama.packs import Tick
from tokenmill_worker.llama.weights import Weights
from tokenmill_worker.steps import Context, as_job_error
from tokenmill_worker.steps.weights.passages import Ids, TextEncoder, each_document
from tokenmill_worker.steps.weights.windows import WindowMaker, Windows, pooled_token
from tokenmill_worker.tokenizer import ModelTokenizer, answers

_USE_A_DATASET = "Send fewer at once, or run `tokenmill score` or `tokenmill embed` on a file."


class _Scoring(NamedTuple):
    context: int
    start: tuple[int, ...]

    def run(self, jobs: list[Documents], weights: Weights, tick: Tick) -> Iterator[PackedValues]:
        documents = [ids for job in jobs for ids in each_document(job)]
        masks = [
            mask for job in jobs for mask in each_document(job, np.ones_like(job.ids) if job.mask is None else job.mask)
        ]
        values, counts = losses(weights, documents, masks, context=self.context, start=self.start, tick=tick)
        for rows in _shares(jobs):
            yield PackedValues(bytearray(values[rows].data), counts[rows].tolist())


class _Embedding(NamedTuple):
    pooling: str

    def run(self, jobs: list[Windows], weights: Weights, tick: Tick) -> Iterator[PackedValues]:
        windows = [job.ids for job in jobs]
        flat = [window for job in windows for window in job]
        vectors = embeddings(weights, flat, pooling=self.pooling, tick=tick)
        for job, rows in zip(jobs, _shares(windows), strict=True):
            counts: NDArray[Any] = np.bincount(job.owners, list(map(len, job.ids))).astype(int)
            means = job.means(vectors[rows])
            yield PackedValues(bytearray(means.tobytes()), counts.tolist(), weights.width)


def run_together(specs: Sequence[ScoreSpec | EmbedSpec], context: Context) -> list[bytes | TokenmillError]:
    try:
        weights = context.weights
        weights.file.refuse_reranker()
    except Exception as error:
        return [as_job_error(error)] * len(specs)
    outcomes: dict[int, bytes | TokenmillError] = {}
    groups: dict[_Scoring | _Embedding, dict[int, Any]] = {}
    for index, spec in enumerate(specs):
        try:
            work, job = _prepare(spec, weights, context.tokenizer.overridden(spec.overrides))
            groups.setdefault(work, {})[index] = job
        except Exception as error:
            outcomes[index] = as_job_error(error)
    for work, jobs in groups.items():
        try:
            results = work.run(list(jobs.values()), weights, lambda tokens: context.tick())
            for index, values in zip(jobs, results, strict=True):
                values.with_counts = specs[index].with_counts
                outcomes[index] = msgspec.msgpack.encode(values)
        except Exception as error:
            outcomes |= dict.fromkeys(jobs, as_job_error(error))
    return [outcomes[index] for index in range(len(specs))]


def _prepare(
    spec: ScoreSpec | EmbedSpec, weights: Weights, tokenizer: ModelTokenizer
) -> tuple[_Scoring, Documents] | tuple[_Embedding, Windows]:
    length, documents = weights.file.context(spec.context), _tokenize(spec, tokenizer)
    if isinstance(spec, ScoreSpec):
        _check_tokens(len(documents.ids))
        return _Scoring(length, tuple(tokenizer.vocabulary.prefix)), documents
    if (size := 4 * weights.width * len(documents)) > limits.MAX_RESULT_SIZE:
        raise LimitError(
            f"The result would be {size:,} bytes, over the limit of {limits.MAX_RESULT_SIZE:,}. {_USE_A_DATASET}"
        )
    pooling, encoder = weights.file.pooling(spec.pooling), TextEncoder(tokenizer, spec.engine)
    end = pooled_token(tokenizer.vocabulary, pooling, spec.overrides)
    maker = WindowMaker(encoder, context=length, prefix=spec.prefix, end=end)
    _check_tokens(maker.estimate(documents))
    bodies = list(map(maker.body, each_document(documents)))
    texts = [
        given if isinstance(given, str) else tokenizer.decode(ids.tolist())
        for given, ids in zip(spec.documents, bodies, strict=True)
    ]
    return _Embedding(pooling), maker.windows(encoder.passages(bodies, texts))


def _tokenize(spec: ScoreSpec | EmbedSpec, tokenizer: ModelTokenizer) -> Documents:
    shared = {name: getattr(spec, name) for name in TokenizeSpec.__struct_fields__ if hasattr(spec, name)}
    if isinstance(spec, EmbedSpec):
        # Each chunk gets its own BOS and EOS, and ids that come with theirs do not get them twice.
        shared["add_special"] = False
    return answers.check(tokenizer.tokenize(TokenizeSpec(**shared), masks=isinstance(spec, ScoreSpec)))


def _check_tokens(count: int) -> None:
    if count > limits.MAX_TOKENS_TO_RUN:
        raise LimitError(
            f"The documents have {count:,} tokens, over the limit of {limits.MAX_TOKENS_TO_RUN:,}. {_USE_A_DATASET}"
        )


def _shares(jobs: Sequence[Documents | list[Ids]]) -> Iterator[slice]:
    start = 0
    for job in jobs:
        yield slice(start, start := start + len(job))
