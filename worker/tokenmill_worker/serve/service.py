"""What endpoints may ask of workers. A request names a model, and never says where one lies."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import orjson
from msgspec import Raw
from msgspec.structs import replace
from starlette.responses import Response

from tokenmill import storage
from tokenmill.async_client import AsyncClient
from tokenmill.deadline import Deadline
from tokenmill.errors import QueueError, StorageError, UnknownModelError, UsageError
from tokenmill.jobs import WEIGHTS_KINDS, SmallSpec, TokenizeSpec, model_of
from tokenmill.results import Tokens
from tokenmill.status import FleetStatus, JobStatus
from tokenmill.wording import as_json
from tokenmill_worker.serve.bodies import SHORT_SIZE
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.side import SideProcesses

Result = TypeVar("Result")

# The most side processes that read through datasets at once.
SCANNERS = 2
# The dashboard gives up on the server after 5 s, so a Redis that is silent must be named before that.
STATUS_SECONDS = 3
# A job for the weights waits this long before the fleet is asked whether anybody runs them.
_WEIGHTS_SECONDS = 1


class Service:
    """`model` is the location of local workers' one model, or on a fleet the name to use when a request has none."""

    def __init__(
        self, client: AsyncClient, model: str | None, overrides: Mapping[str, Any], *, awaits_weights: bool = False
    ) -> None:
        self.client = client
        client.spell_options(as_json)
        self.default = self._model = model
        self.overrides = dict(overrides)
        self.started = time.time()
        self.scanners = SideProcesses(SCANNERS)
        # Whether a request for weights waits for a worker that may yet be started.
        self.awaits_weights = awaits_weights

    async def answer(self, endpoint: Endpoint, data: bytes, query: Mapping[str, str]) -> Response:
        if len(data) > SHORT_SIZE:
            return await endpoint.call(self, await anyio.to_thread.run_sync(endpoint.read, data, query))
        return await endpoint.call(self, endpoint.read(data, query))

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Work that grows with a request's size."""
        return await anyio.to_thread.run_sync(function, *arguments)

    async def models(self) -> list[str]:
        return [str(self.default)] if self.client.is_local else await self.client.models()

    async def check_queue(self) -> None:
        """Fail at once if Redis is away. The client's calls for jobs would wait two minutes for it."""
        await self.models()

    async def choose(self, name: str | None) -> str:
        """What a job calls the model that a request asks for."""
        names = await self.models()
        known = ", ".join(names) or "none yet"
        name = name or self.default or (names[0] if len(names) == 1 else None)
        if name is None:
            raise UsageError(f'Name a model in "model" (known: {known}), or start the server with --model.')
        if name not in names:
            raise UnknownModelError(f'There is no model "{name}" (known: {known}). Use a known name.')
        return str(self._model) if self.client.is_local else name

    async def options(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A request's fields as a spec takes them."""
        if "model" not in fields:
            await self.check_queue()
            return fields
        overrides = self.overrides | fields.get("overrides", {})
        return fields | {"model": await self.choose(fields["model"]), "overrides": overrides}

    async def encode(self, name: str | None, text: str, *, add_special: bool, parse_special: bool) -> Any:
        """The ids of one text, as something that `reply` writes as an array."""
        options = await self.options({"model": name, "add_special": add_special, "parse_special": parse_special})
        tokens: Tokens = await self.run(TokenizeSpec(documents=[text], pieces=False, **options))
        # Several times faster than through a list.
        return Raw(orjson.dumps(tokens[0], option=orjson.OPT_SERIALIZE_NUMPY))

    async def run(self, spec: SmallSpec) -> Any:
        return await self.ask_worker(spec)

    async def ask_worker(self, spec: SmallSpec) -> Any:
        """A small job's result. Nothing of the job stays, however the request ends."""
        job = await self.client.submit(spec)
        try:
            if spec.kind in WEIGHTS_KINDS and not self.client.is_local and not self.awaits_weights:
                with anyio.move_on_after(_WEIGHTS_SECONDS):
                    return await job.result()
                await self._require_weights(model_of(spec))
            return await job.result()
        finally:
            with anyio.CancelScope(shield=True), suppress(QueueError):
                await job.forget()

    async def _require_weights(self, model: str | None) -> None:
        """With no worker at all, the job waits as any other does."""
        workers = [worker for worker in (await self.client.fleet()).workers if worker.model == model]
        if workers and not any(worker.runs_weights for worker in workers):
            raise Refusal(
                503,
                f'The workers of "{model}" run no weights. Start one with the whole GGUF on its disk. '
                "If such workers are started on demand, give the server a longer --timeout, and requests will wait.",
            )

    async def _fleet(self) -> FleetStatus:
        # The deadline frees the thread, and the scope covers the wait for one.
        with Deadline(STATUS_SECONDS), anyio.move_on_after(STATUS_SECONDS):
            return await self.client.fleet()
        raise QueueError(f"Redis has not answered for {STATUS_SECONDS} s. Check that it runs, and is not overloaded.")

    async def status(self) -> FleetStatus:
        fleet = await (self.client.fleet() if self.client.is_local else self._fleet())
        fleet = replace(fleet, jobs=[self.shown(job) for job in fleet.jobs])
        if not self.client.is_local:
            return fleet
        return replace(
            fleet,
            models=await self.models(),
            workers=[replace(worker, model=worker.model and self.default) for worker in fleet.workers],
            queues=[replace(queue, model=queue.model and self.default) for queue in fleet.queues],
        )

    def shown(self, job: JobStatus) -> JobStatus:
        model = job.model and self.default if self.client.is_local else job.model
        return replace(job, model=model)


def check_inside_roots(location: str) -> None:
    """Refuse at once what storage would refuse later."""
    try:
        storage.check(storage.absolute(location))
    except (StorageError, ValueError):
        roots = ", ".join(storage.current_roots() or ())
        raise Refusal(
            403,
            f"{storage.redact(location)} lies outside this server's roots ({roots}). "
            "Use a place under one of them, or start the server with another --root.",
        ) from None
