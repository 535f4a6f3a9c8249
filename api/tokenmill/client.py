"""The blocking client. `async_client` derives its methods from these."""

import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from msgspec.structs import replace

from tokenmill import jobs, storage
from tokenmill.dispatch.base import Dispatcher
from tokenmill.documents import check_documents, check_ids
from tokenmill.errors import QueueError, UsageError
from tokenmill.models import model_location
from tokenmill.plugin import worker_plugin
from tokenmill.results import Texts, Tokens, read_result
from tokenmill.status import FleetStatus, JobStatus

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tokenmill.gguf import Metadata

Location = str | os.PathLike[str]
# One dataset, or several that are read as one.
Datasets = Location | Iterable[Location]
Result = TypeVar("Result")
AnySpec = TypeVar("AnySpec", bound=jobs.Spec)

# The fields of specs that name files, which mean the same to a worker only if they are absolute.
LOCATION_FIELDS = frozenset({"out", "location", "source", "files_from"})
LOCATION_LIST_FIELDS = frozenset({"inputs", "sources", "against"})


class Job(Generic[Result]):
    def __init__(self, client: "Client", job_id: str, kind: str) -> None:
        self.id = job_id
        self.kind = kind
        self._client = client
        self._result: Result | None = None

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.kind}>"

    def status(self) -> JobStatus:
        return self._client.dispatcher.status(self.id)

    def result(self, timeout: float | None = None) -> Result:
        """Wait for the result, or raise the job's error. After `timeout` seconds raise `TimeoutError`."""
        if self._result is None:
            result: Result = read_result(self.kind, self._client.dispatcher.result(self.id, timeout))
            self._result = result
        return self._result

    def cancel(self) -> None:
        """Stop the job. A dataset keeps the parts that are done."""
        self._client.dispatcher.cancel(self.id)

    def retry(self) -> None:
        """Run a failed or cancelled job again. A dataset resumes."""
        self._client.dispatcher.retry(self.id)

    def forget(self) -> None:
        """Remove a small job and its result now, without waiting for them to expire."""
        self._client.dispatcher.forget(self.id)


class Client:
    """Runs jobs on the fleet behind `redis_url`, or without one on at most `workers` local processes.

    >>> with Client() as client:
    ...     client.tokenize(["Hello world"], model="llama3.gguf").result()[0]
    array([128000,   9906,   1917], dtype=uint32)
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        workers: int | None = None,
        gpus: str | None = None,
        gpu_layers: int | Literal["all"] | None = None,
    ) -> None:
        """Losses and embeddings run on `gpus`, such as "0,1" or "all", with all layers there or `gpu_layers`."""
        if workers is not None and redis_url is not None:
            raise UsageError("The number of workers is for local jobs. On a fleet, give it to `tokenmill worker`.")
        if (gpus, gpu_layers) != (None, None) and redis_url is not None:
            raise UsageError("--gpus and --gpu-layers are for local jobs. On a fleet, give them to `tokenmill worker`.")
        if gpu_layers not in (None, "all") and (not isinstance(gpu_layers, int) or gpu_layers < 0):
            raise UsageError(f'gpu_layers must be 0 or more, or "all", not {gpu_layers!r}.')
        if not isinstance(gpus, str | None):
            raise UsageError(f'gpus must be a text such as "0,1" or "all", not {gpus!r}.')
        if workers is not None and (not isinstance(workers, int) or workers < 1):
            raise UsageError(f"workers must be 1 or more, not {workers!r}.")
        self._redis_url = redis_url
        self._local = workers, gpus, gpu_layers
        self._dispatchers = {os.getpid(): self._open()}
        self._close = weakref.finalize(self, _close, self._dispatchers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the local workers, and their jobs with them. Jobs on a fleet go on."""
        self._close()

    @property
    def is_local(self) -> bool:
        return self._redis_url is None

    @property
    def dispatcher(self) -> Dispatcher:
        """This process's own: threads and sockets are of no use after a fork."""
        pid = os.getpid()
        return self._dispatchers.get(pid) or self._dispatchers.setdefault(pid, self._open())

    def tokenize(
        self,
        /,
        documents: Iterable[Any],
        *,
        model: Location,
        add_special: bool = True,
        parse_special: bool = False,
        **options: Any,
    ) -> Job[Tokens]:
        """Tokenize a list of documents. `options` are the other fields of `jobs.TokenizeSpec`."""
        options |= {"add_special": add_special, "parse_special": parse_special}
        return self.submit(_build(jobs.TokenizeSpec, documents=documents, model=model, **options))

    def submit_count(self, /, documents: Iterable[Any], *, model: Location, **options: Any) -> Job[list[int]]:
        """`count` as a job, for a caller who wants a timeout or the job's status."""
        return self.submit(_build(jobs.CountSpec, documents=documents, model=model, **options))

    def count(
        self, documents: Iterable[Any], *, model: Location, timeout: float | None = None, **options: Any
    ) -> list[int]:
        """Each document's length in tokens, under the options of `tokenize`."""
        job = self.submit_count(documents, model=model, **options)
        try:
            return job.result(timeout)
        finally:
            with suppress(QueueError):
                job.forget()

    def decode(self, /, documents: Iterable[Iterable[int]], *, model: Location, **options: Any) -> Job[Texts]:
        """The text of each list of ids, with control tokens spelled out."""
        return self.submit(_build(jobs.DecodeSpec, documents=documents, model=model, **options))

    def score(self, /, documents: Iterable[Any], *, model: Location, **options: Any) -> "Job[NDArray[Any]]":
        """Each document's mean loss in nats. `options` are the fields of `jobs.ScoreSpec`."""
        return self.submit(_build(jobs.ScoreSpec, documents=documents, model=model, **options))

    def embed(self, /, documents: Iterable[Any], *, model: Location, **options: Any) -> "Job[NDArray[Any]]":
        """A matrix with each document's embedding as a row. `options` are the fields of `jobs.EmbedSpec`."""
        return self.submit(_build(jobs.EmbedSpec, documents=documents, model=model, **options))

    def metadata(self, model: Location, *, out: Location | None = None) -> "Job[Metadata]":
        """The metadata of a served model, or else of the GGUF file at that location."""
        from tokenmill.gguf.folders import is_served_name

        field = "model" if not self.is_local and is_served_name(str(model), self.models()) else "location"
        return self.submit(_build(jobs.MetadataSpec, out=out, **{field: model}))

    def metadata_folder(self, sources: Iterable[Location], *, out: Location) -> Job[dict[str, Any]]:
        """Mirror folders of models in `out`, with a JSON file for each model."""
        return self.submit(_build(jobs.MetadataFolderSpec, sources=sources, out=out))

    def tokenize_dataset(
        self, /, inputs: Iterable[Location], *, model: Location, out: Location | None = None, **options: Any
    ) -> Job[dict[str, Any]]:
        """Tokenize files into `out`, and give the manifest. `options` are the fields of `jobs.DatasetSpec`."""
        return self.submit(_build(jobs.DatasetSpec, inputs=inputs, model=model, out=out, **options))

    def export(self, /, source: Datasets, *, out: Location, format: jobs.Format, **options: Any) -> Job[dict[str, Any]]:
        """Convert finished datasets. `options` are the fields of `jobs.ExportSpec`."""
        return self.submit(_build(jobs.ExportSpec, source=source, out=out, format=format, **options))

    def filter(self, /, sources: Datasets, *, where: str, out: Location, **options: Any) -> Job[dict[str, Any]]:
        """Keep the documents for which an SQL condition is true, and give the new dataset's manifest."""
        return self.submit(_build(jobs.FilterSpec, sources=_listed(sources), where=where, out=out, **options))

    def mix(self, /, sources: Datasets, *, out: Location, **options: Any) -> Job[dict[str, Any]]:
        """Join datasets, or draw from them by `weights`. `options` are the fields of `jobs.MixSpec`."""
        return self.submit(_build(jobs.MixSpec, sources=_listed(sources), out=out, **options))

    def dedup(
        self, /, sources: Datasets, *, out: Location, against: Datasets = (), **options: Any
    ) -> Job[dict[str, Any]]:
        """Remove exact and near copies. `options` are the fields of `jobs.DedupSpec`."""
        datasets = {"sources": _listed(sources), "against": _listed(against)}
        return self.submit(_build(jobs.DedupSpec, out=out, **datasets, **options))

    def decontaminate(
        self, /, sources: Datasets, *, against: Datasets, out: Location, **options: Any
    ) -> Job[dict[str, Any]]:
        """Remove documents that hold test items. `options` are the fields of `jobs.DecontaminateSpec`."""
        datasets = {"sources": _listed(sources), "against": _listed(against)}
        return self.submit(_build(jobs.DecontaminateSpec, out=out, **datasets, **options))

    def score_dataset(
        self, /, inputs: Datasets, *, model: Location, out: Location, **options: Any
    ) -> Job[dict[str, Any]]:
        """Add `loss` and `scored` to datasets or files. `options` are the fields of `jobs.ScoreDatasetSpec`."""
        return self.submit(_build(jobs.ScoreDatasetSpec, inputs=_listed(inputs), model=model, out=out, **options))

    def embed_dataset(
        self, /, inputs: Datasets, *, model: Location, out: Location, **options: Any
    ) -> Job[dict[str, Any]]:
        """Add `embedding` to datasets or files. `options` are the fields of `jobs.EmbedDatasetSpec`."""
        return self.submit(_build(jobs.EmbedDatasetSpec, inputs=_listed(inputs), model=model, out=out, **options))

    def submit(self, spec: jobs.Spec) -> Job[Any]:
        return Job(self, self.dispatcher.submit(self._prepare(spec)), spec.kind)

    def submit_many(self, specs: Iterable[jobs.Spec]) -> list[Job[Any]]:
        """Queue many jobs in one step, which is several times faster than one by one."""
        prepared = [self._prepare(spec) for spec in specs]
        job_ids = self.dispatcher.submit_many(prepared)
        return [Job(self, job_id, spec.kind) for job_id, spec in zip(job_ids, prepared, strict=True)]

    def job(self, job_id: str) -> Job[Any]:
        """Find a job again. On a fleet, any process can."""
        return Job(self, job_id, self.dispatcher.status(job_id).kind)

    def fleet(self) -> FleetStatus:
        return self.dispatcher.fleet()

    def models(self) -> list[str]:
        """The names that the fleet serves or has declared. Local workers have none."""
        return self.dispatcher.models()

    def _open(self) -> Dispatcher:
        if self._redis_url is None:
            return worker_plugin("A job without a Redis URL").local_dispatcher(*self._local)
        from tokenmill.dispatch.fleet import FleetDispatcher

        return FleetDispatcher(self._redis_url)

    def _prepare(self, spec: AnySpec) -> AnySpec:
        if not self._close.alive:
            raise UsageError("This client is closed.")
        changes: dict[str, Any] = {}
        for name in spec.__struct_fields__:
            value = getattr(spec, name)
            if name == "documents":
                changes[name] = check_ids(value) if isinstance(spec, jobs.DecodeSpec) else check_documents(value)
            elif name == "run" and getattr(spec, "out", None):
                changes[name] = jobs.new_run()
            elif name in LOCATION_LIST_FIELDS or (name == "source" and isinstance(value, list | tuple)):
                changes[name] = _absolute_list(name, value)
            elif value is not None and (name in LOCATION_FIELDS or (name == "model" and self.is_local)):
                changes[name] = _absolute(name, value)
            elif name == "model" and value is not None:
                changes[name] = str(value)
        spec = replace(spec, **changes)
        if isinstance(spec, jobs.LongSpec):
            # A wrong option is refused now, not when a worker comes to it.
            jobs.decode(jobs.encode(spec))
        return spec


def _build(kind: type[AnySpec], **fields: Any) -> AnySpec:
    if unknown := fields.keys() - kind.__struct_fields__:
        raise UsageError(f"There is no option {min(unknown)!r}. The options are {', '.join(kind.__struct_fields__)}.")
    spec: Any = kind(**fields)
    return spec  # type: ignore[no-any-return]


def _listed(datasets: Datasets) -> Iterable[Location]:
    return [datasets] if isinstance(datasets, str | os.PathLike) else datasets


def _absolute(name: str, location: object) -> str:
    if not isinstance(location, str | os.PathLike) or location == "":
        raise UsageError(f"{name} must be a path or a URL, not {location!r}.")
    return model_location(location) if name == "model" else storage.absolute(location)


def _absolute_list(name: str, locations: object) -> tuple[str, ...]:
    if not isinstance(locations, Iterable) or isinstance(locations, str | bytes | Mapping):
        raise UsageError(f"The first argument is a list of {name}. For one, pass [location].")
    return tuple(_absolute(f"Each of the {name}", location) for location in locations)


def _close(dispatchers: dict[int, Dispatcher]) -> None:
    if dispatcher := dispatchers.get(os.getpid()):
        dispatcher.close()
