"""Small jobs, each answered in its own request, with the defaults of the Python API."""

from functools import cache
from typing import Any

from msgspec.structs import asdict
from starlette.responses import Response

from tokenmill.errors import UsageError
from tokenmill.jobs import CountSpec, DecodeSpec, MetadataSpec, TokenizeSpec
from tokenmill.results import Tokens
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.replies import JSON
from tokenmill_worker.serve.service import Service, check_inside_roots
from tokenmill_worker.serve.spec_bodies import body_of, takes

Piece = str | list[int]


class MetadataQuery(Fields, frozen=True, kw_only=True):
    model: str | None = None
    location: str | None = None


class TokenizedDocument(Fields, frozen=True):
    tokens: list[int]
    pieces: list[Piece] | None = None
    mask: list[int] | None = None
    offsets: list[tuple[int, int]] | None = None


class Tokenized(Fields, frozen=True):
    documents: list[TokenizedDocument]
    controls: list[str] | None = None
    warning: str | None = None


class Counted(Fields, frozen=True):
    counts: list[int]


class Decoded(Fields, frozen=True):
    texts: list[str]


@takes(body_of(TokenizeSpec, defaults={"pieces": False}))
async def tokenize(service: Service, body: Any) -> Tokenized:
    """Tokenize documents.

    A document is a text, a chat (`{"messages": [...]}`), or an array of texts, ids and trusted texts (`{"text": ...}`).
    A chat gets a `mask`. A piece that is not UTF-8 is an array of bytes.
    """
    tokens: Tokens = await service.run(TokenizeSpec(**await service.options(asdict(body))))
    documents = await service.compute(_documents, tokens, body)
    return Tokenized(documents, tokens.controls if body.find_controls else None, tokens.warning)


@takes(body_of(CountSpec, without=["pieces", "offsets", "find_controls"]))
async def count(service: Service, body: Any) -> Counted:
    """Count each document's tokens."""
    return Counted(await service.run(CountSpec(**await service.options(asdict(body)))))


@takes(body_of(DecodeSpec))
async def decode(service: Service, body: Any) -> Decoded:
    """Turn lists of ids into texts, with control tokens spelled out."""
    return Decoded(list(await service.run(DecodeSpec(**await service.options(asdict(body))))))


async def metadata(service: Service, query: MetadataQuery) -> Response:
    """Read all the metadata of a served model, or of the GGUF file at a location.

    The reply is that of `tokenmill metadata --json`, with arrays whole.
    """
    if query.location is None:
        spec = MetadataSpec(model=await service.choose(query.model))
    elif query.model is None:
        spec = MetadataSpec(location=query.location)
        if service.client.is_local:
            check_inside_roots(query.location)
    else:
        raise UsageError("Give either model or location, not both.")
    found = await service.run(spec)
    return Response(await service.compute(found.to_json), media_type=JSON)


def shown_piece(piece: bytes) -> Piece:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


def _documents(tokens: Tokens, body: Any) -> list[TokenizedDocument]:
    shown = cache(shown_piece)
    return [
        TokenizedDocument(
            tokens.ids(index),
            list(map(shown, tokens.pieces(index))) if body.pieces else None,
            None if (mask := tokens.mask(index)) is None else mask.tolist(),
            tokens.offsets(index) if body.offsets else None,
        )
        for index in range(len(tokens))
    ]


# The examples must work with any model, so they have no chat and no large id.
ENDPOINTS = [
    Endpoint("POST", "/api/tokenize", tokenize, small=True, example={"documents": ["Hello world"], "pieces": True}),
    Endpoint("POST", "/api/count", count, small=True, example={"documents": ["How long is this?"]}),
    Endpoint("POST", "/api/decode", decode, small=True, example={"documents": [[72, 105]]}),
    Endpoint("GET", "/api/metadata", metadata, small=True),
]
