"""Losses, and embeddings in the form of OpenAI's API. Workers run them, so requests that wait share a batch."""

import math
from base64 import b64encode
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from tokenmill.errors import UsageError
from tokenmill.jobs import ContextLength, DecodeSpec, EmbedSpec, Pooling, ScoreSpec, TokenizeSpec
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.service import Service
from tokenmill_worker.serve.spec_bodies import body_of, takes


class Scores(Fields, frozen=True):
    losses: list[float | None]
    scored: list[int]


class EmbeddingsRequest(Struct, frozen=True):
    input: str | list[str | int | list[int]]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    prefix: str = ""
    pooling: Pooling | None = None
    context: ContextLength | None = None
    check_ids: bool = True


class Embedding(Struct, frozen=True):
    index: int
    embedding: list[float] | str
    object: Literal["embedding"] = "embedding"


class Usage(Struct, frozen=True):
    prompt_tokens: int
    total_tokens: int


class Embeddings(Struct, frozen=True):
    data: list[Embedding]
    model: str
    usage: Usage
    object: Literal["list"] = "list"


@takes(body_of(ScoreSpec))
async def score(service: Service, body: Any) -> Scores:
    """Give each document's mean loss in nats, and the number of tokens that it is the mean of.

    Documents are those of `/api/tokenize`. Of a chat, only the assistant's tokens count. With nothing to score, the
    loss is null.
    """
    losses, scored = await service.ask_worker(ScoreSpec(**await service.options(asdict(body)), with_counts=True))
    return Scores([None if math.isnan(loss) else loss for loss in losses.tolist()], scored.tolist())


async def embeddings(service: Service, body: EmbeddingsRequest) -> Embeddings:
    """Embed a text, an array of the model's own ids, or an array of either, as OpenAI's API does.

    A text longer than the context gets the mean of its chunks. `prefix`, `pooling`, `context` and `check_ids` are
    tokenmill's own. Unless the last is false, ids must be those that the model makes of their text.
    """
    # A server that has one model ignores the name, since OpenAI's clients must send one.
    options = await service.options({"model": None if service.client.is_local else body.model})
    documents = _documents(body.input)
    if body.check_ids:
        await _check_ids(service, [each for each in documents if isinstance(each, list)], options)
    options |= {"prefix": body.prefix, "pooling": body.pooling, "context": body.context}
    rows, counts = await service.ask_worker(EmbedSpec(documents=documents, with_counts=True, **options))
    if body.dimensions not in (None, width := rows.shape[1]):
        raise UsageError(f'This model\'s embeddings have {width} dimensions. Leave out "dimensions".')

    def listed() -> list[Embedding]:
        as_text = body.encoding_format == "base64"
        return [
            Embedding(index, b64encode(row).decode() if as_text else row.tolist()) for index, row in enumerate(rows)
        ]

    name, tokens = service.default if service.client.is_local else options["model"], int(counts.sum())
    return Embeddings(await service.compute(listed), str(name), Usage(tokens, tokens))


async def _check_ids(service: Service, given: list[list[int]], options: dict[str, Any]) -> None:
    """OpenAI's clients may send tiktoken's ids. To another model those spell nonsense, which it would cut otherwise."""
    if not given:
        return
    texts = await service.ask_worker(DecodeSpec(given, **options))
    # A control token's spelling may have been that token, or plain text.
    for parse_special in (True, False):
        spec = TokenizeSpec(texts, add_special=False, parse_special=parse_special, pieces=False, **options)
        again = await service.ask_worker(spec)
        if all(again.ids(index) == ids for index, ids in enumerate(given)):
            return
    raise UsageError(
        '"input" has ids that this model does not make of their text, so they may be tiktoken\'s. Send texts: in '
        'LangChain, set check_embedding_ctx_length=False. If the ids are this model\'s, give "check_ids": false.'
    )


def _documents(given: str | list[Any]) -> list[Any]:
    if isinstance(given, str):
        return [given]
    ids = [isinstance(item, int) for item in given]
    if not given or any(ids) != all(ids):
        raise UsageError('"input" must be a text, an array of ids, or an array of one or more of those.')
    return [given] if all(ids) else given


_IF_LATE = "/api/status shows whether a worker runs this model's weights, and how much waits for them."

ENDPOINTS = [
    Endpoint("POST", "/api/score", score, example={"documents": ["Hello world"]}, if_late=_IF_LATE),
    Endpoint("POST", "/v1/embeddings", embeddings, example={"input": "Hello world"}, if_late=_IF_LATE),
]
