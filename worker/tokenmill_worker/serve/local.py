"""A local model's small requests: quick ones are answered in the server's process, and the rest in side processes.

A side process gets the request's bytes and returns the reply's. In a thread, parsing and writing megabytes of JSON
would hold Python's lock, and with it every other request.
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict
from starlette.responses import Response

from tokenmill import read_metadata, storage
from tokenmill.async_client import AsyncClient
from tokenmill.jobs import CountSpec, DecodeSpec, MetadataSpec, SmallSpec
from tokenmill_worker.cpus import usable_cores
from tokenmill_worker.serve.bodies import SHORT_SIZE
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Result, Service
from tokenmill_worker.serve.side import SideProcesses
from tokenmill_worker.tokenizer import ModelTokenizer

# A longer body is quick only if it holds a few plain texts for the native engine.
TINY_SIZE = 4000
_QUICK_TEXTS = 256
_NOT_OPTIONS = {"model", "overrides", "documents", "out", "overwrite", "run"}


class _Settings(NamedTuple):
    model: str
    overrides: tuple[tuple[str, Any], ...]
    fingerprint: str


class LocalService(Service):
    def __init__(self, client: AsyncClient, model: str, overrides: Mapping[str, Any], processes: int | None) -> None:
        super().__init__(client, model, overrides)
        # A location may hold a signature, so a local model goes by its file's name.
        self.default = storage.name(model)
        self._tokenizer = ModelTokenizer(model, overrides=overrides)
        # Certifies the model and logs its warnings, so that no request waits for that.
        self._tokenizer.count("")
        self._quick_size = TINY_SIZE if self._tokenizer.fallback_reason else SHORT_SIZE
        self._side = SideProcesses(processes or usable_cores())
        self._settings = _Settings(model, tuple(overrides.items()), self._tokenizer.fingerprint)

    def preload(self) -> None:
        """So that a rare document holds up no other request. A side process has only one, and can load when it must."""
        self._tokenizer.model.preload()

    async def answer(self, endpoint: Endpoint, data: bytes, query: Mapping[str, str]) -> Response:
        if not endpoint.small:
            return await super().answer(endpoint, data, query)
        if endpoint.method == "POST" and len(data) <= self._quick_size:
            request = endpoint.read(data, query)
            if _is_quick(request, len(data)):
                return await endpoint.call(self, request)
        return await self._side.answer(_answer_in_side_process, self._settings, endpoint, data, query)

    async def encode(self, name: str | None, text: str, *, add_special: bool, parse_special: bool) -> Any:
        if len(text) > TINY_SIZE:
            return await super().encode(None, text, add_special=add_special, parse_special=parse_special)
        return self._tokenizer.encode(text, add_special=add_special, parse_special=parse_special)

    async def run(self, spec: SmallSpec) -> Any:
        if isinstance(spec, MetadataSpec):
            return self._tokenizer.metadata if spec.location is None else read_metadata(spec.location)
        tokenizer = self._tokenizer if spec.overrides == self.overrides else self._tokenizer.overridden(spec.overrides)
        if isinstance(spec, DecodeSpec):
            return tokenizer.decode_batch(spec.documents)
        options = {name: value for name, value in asdict(spec).items() if name not in _NOT_OPTIONS}
        encode = tokenizer.count_batch if isinstance(spec, CountSpec) else tokenizer.encode_batch
        return encode(spec.documents, **options)

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)


def _is_quick(request: Struct, size: int) -> bool:
    """Whether it takes a few milliseconds at most."""
    # A template is a program, and `overrides` loads the vocabulary again.
    for name in ("chat_template", "template_vars", "overrides"):
        if getattr(request, name, None):
            return False
    if size <= TINY_SIZE:
        return True
    given = {name: value for name, value in asdict(request).items() if value}
    # Python's own work for each token, chat or piece of an array would outweigh the core's.
    lists = (value for value in given.values() if isinstance(value, list))
    is_plain = all(len(items) <= _QUICK_TEXTS and set(map(type, items)) == {str} for items in lists)
    return is_plain and given.keys().isdisjoint(("with_pieces", "pieces", "offsets"))


def _answer_in_side_process(settings: _Settings, endpoint: Endpoint, data: bytes, query: Mapping[str, str]) -> Response:
    return asyncio.run(endpoint.call(_side_service(settings), endpoint.read(data, query)))


@cache
def _side_service(settings: _Settings) -> LocalService:
    service = LocalService(AsyncClient(), settings.model, dict(settings.overrides), 1)
    if service._settings != settings:
        raise Refusal(409, f"{service.default} has changed since the server started. Start the server again.")
    return service
