"""What endpoints may ask of workers. A request names a model, and never says where one lies."""

from contextlib import suppress
from typing import Any

import anyio
from msgspec import Struct
from msgspec.structs import asdict, replace

from tokenmill import storage
from tokenmill.async_client import AsyncClient
from tokenmill.errors import QueueError, StorageError, UnknownModelError, UsageError
from tokenmill.jobs import SmallSpec
from tokenmill.status import FleetStatus, JobStatus
from tokenmill_worker.serve.flags import with_fields
from tokenmill_worker.serve.replies import Refusal


class Service:
    """`model` is the location of local workers' one model, or on a fleet the name to use when a request has none."""

    def __init__(self, client: AsyncClient, model: str | None) -> None:
        self.client = client
        self._model = model
        # A location may hold a signature, so a local model goes by its file's name.
        self.default = storage.name(model) if model and client.is_local else model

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

    async def options(self, body: Struct) -> dict[str, Any]:
        """A request's fields as a spec takes them."""
        options = asdict(body)
        if "model" in options:
            options["model"] = await self.choose(options["model"])
        else:
            await self.check_queue()
        return options

    async def run(self, spec: SmallSpec) -> Any:
        """A small job's result. Nothing of the job stays, however the request ends."""
        job = await self.client.submit(spec)
        try:
            return await job.result()
        finally:
            with anyio.CancelScope(shield=True), suppress(QueueError):
                await job.forget()

    async def status(self) -> FleetStatus:
        fleet = await self.client.fleet()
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
        return replace(job, model=model, error=job.error and with_fields(job.error))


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
