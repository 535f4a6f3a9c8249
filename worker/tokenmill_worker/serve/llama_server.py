"""Endpoints of llama-server, with its defaults and its habits."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from tokenmill.jobs import TokenizeSpec
from tokenmill.results import Tokens
from tokenmill_worker.serve.batch import Piece, shown_piece
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.service import Service

# llama-server takes a value of any other type for the default.
Flag = Annotated[Any, Meta(extra_json_schema={"type": "boolean"})]


class LlamaTokenize(Struct, frozen=True):
    content: str | list[str | int] | UnsetType = UNSET
    prompt: str | list[str | int] | UnsetType = UNSET
    add_special: Flag = False
    parse_special: Flag = True
    with_pieces: Flag = False
    model: str | None = None


class LlamaDetokenize(Struct, frozen=True):
    tokens: list[int] = []
    model: str | None = None


class LlamaToken(Struct, frozen=True):
    id: int
    piece: Piece


class LlamaTokens(Struct, frozen=True):
    tokens: Sequence[int | LlamaToken]


class LlamaContent(Struct, frozen=True):
    content: str


class ListedModel(Struct, frozen=True):
    id: str
    created: int
    object: Literal["model"] = "model"
    owned_by: str = "tokenmill"


class ModelList(Struct, frozen=True):
    data: list[ListedModel]
    object: Literal["list"] = "list"


async def tokenize(service: Service, body: LlamaTokenize) -> LlamaTokens:
    """Tokenize one text, or an array of texts and ids, as llama-server does.

    `prompt` is read if there is no `content`. Each text of an array is tokenized alone, and `add_special` applies only
    to one that comes first.
    """
    content = body.prompt if body.content is UNSET else body.content
    parse_special = body.parse_special is not False
    if isinstance(content, str) and body.with_pieces is not True:
        ids = await service.encode(
            body.model, content, add_special=body.add_special is True, parse_special=parse_special
        )
        return LlamaTokens(ids)
    options = await _options(service, body.model)
    parts = [] if content is UNSET else list(_parts([content] if isinstance(content, str) else content))
    first = 1 if parts and isinstance(parts[0], str) and body.add_special is True else 0
    listed: list[int | LlamaToken] = []
    for documents, add_special in ((parts[:first], True), (parts[first:], False)):
        if documents:
            spec = TokenizeSpec(
                **options,
                documents=documents,
                add_special=add_special,
                parse_special=parse_special,
                pieces=body.with_pieces is True,
            )
            listed += _listed(await service.run(spec), with_pieces=spec.pieces)
    return LlamaTokens(listed)


async def detokenize(service: Service, body: LlamaDetokenize) -> LlamaContent:
    """Join the pieces of ids, as llama-server does.

    The space that SentencePiece puts in front of a text stays, where `/api/decode` removes it.
    """
    spec = TokenizeSpec(**await _options(service, body.model), documents=[[*body.tokens]], add_special=False)
    tokens: Tokens = await service.run(spec)
    return LlamaContent(b"".join(tokens.pieces(0)).decode(errors="replace"))


async def models(service: Service) -> ModelList:
    """List the names that a request's `model` may have, as OpenAI's API does.

    `created` is when the server started.
    """
    return ModelList([ListedModel(name, int(service.started)) for name in await service.models()])


async def _options(service: Service, name: str | None) -> dict[str, Any]:
    # A llama-server that has one model ignores the name, so its clients send any.
    return await service.options({"model": None if service.client.is_local else name})


def _parts(content: list[Any]) -> Iterator[Any]:
    """A document for each text, and one for each run of ids."""
    for kind, run in groupby(content, type):
        items = list(run)
        yield from items if kind is str else [items]


def _listed(tokens: Tokens, *, with_pieces: bool) -> Iterator[int | LlamaToken]:
    for index in range(len(tokens)):
        ids = tokens.ids(index)
        if with_pieces:
            pieces = dict(zip(ids, tokens.pieces(index), strict=True))
            distinct = {token: LlamaToken(token, shown_piece(piece)) for token, piece in pieces.items()}
            yield from map(distinct.__getitem__, ids)
        else:
            yield from ids


ENDPOINTS = [
    Endpoint("POST", "/tokenize", tokenize, small=True, example={"content": "Hello world", "with_pieces": True}),
    Endpoint("POST", "/detokenize", detokenize, small=True, example={"tokens": [72, 105]}),
    Endpoint("GET", "/v1/models", models),
]
