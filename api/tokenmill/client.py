"""The blocking client. `async_client` derives its methods from these."""

import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from msgspec.structs import replace

from tokenmill import jobs, storage
from tokenmill.deadline import Deadline
from tokenmill.dispatch.base import Dispatcher
from tokenmill.documents import check_documents, check_ids
from tokenmill.errors import QueueError, UsageError
from tokenmill.jobs.fields import PathOrURL
from tokenmill.jobs.small import DocumentsSpec
from tokenmill.methods import CountCall, method
from tokenmill.models import model_location, named_encoding
from tokenmill.plugin import worker_plugin
from tokenmill.results import Texts, Tokens, read_result
from tokenmill.status import FleetStatus, JobStatus
from tokenmill.wording import Spelling, as_argument, option

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tokenmill.gguf import Metadata

Result = TypeVar("Result")
AnySpec = TypeVar("AnySpec", bound=jobs.Spec)


class Job(Generic[Result]):
    def __init__(self, client: "Client", job_id: str, kind: str) -> None:
        self.id = job_id
        self.kind = kind
        self._client = client
        self._result: Result | None = None

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.kind}>"

    def status(self) -> JobStatus:
        return self._client.dispatcher.status(self.id).spelled(self._client.spelling)

    def result(self, timeout: float | None = None) -> Result:
        """Wait for the result, or raise the job's error. After `timeout` seconds raise `TimeoutError`."""
        if self._result is None:
            data = self._client.dispatcher.result(self.id, timeout)
            result: Result = read_result(self.kind, data, self._client.spelling)
            self._result = result
        return self._result

    def cancel(self) -> None:
        """Stop the job. A dataset keeps the parts that are done."""
        self._client.dispatcher.cancel(self.id)

    def retry(self) -> None:
        """Run a failed or cancelled job again. A dataset resumes."""
        self._client.dispatcher.retry(self.id)

    def spec(self) -> jobs.Spec:
        """What a failed or cancelled long job was asked to do. Change it, and `submit` it again."""
        return self._client.dispatcher.spec(self.id)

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
            raise UsageError(
                f"{option('gpus')} and {option('gpu_layers')} are for local jobs. "
                "On a fleet, give them to `tokenmill worker`."
            )
        if gpu_layers not in (None, "all") and (not isinstance(gpu_layers, int) or gpu_layers < 0):
            raise UsageError(f'gpu_layers must be 0 or more, or "all", not {gpu_layers!r}.')
        if not isinstance(gpus, str | None):
            raise UsageError(f'gpus must be a text such as "0,1" or "all", not {gpus!r}.')
        if workers is not None and (not isinstance(workers, int) or workers < 1):
            raise UsageError(f"workers must be 1 or more, not {workers!r}.")
        # How statuses and warnings name an option. The command line and the server have their own ways.
        self.spelling: Spelling = as_argument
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

    def _submit_tokens(self, spec: jobs.Spec) -> Job[Tokens]:
        return self.submit(spec)

    def _submit_counts(self, spec: jobs.Spec) -> Job[list[int]]:
        return self.submit(spec)

    def _submit_texts(self, spec: jobs.Spec) -> Job[Texts]:
        return self.submit(spec)

    def _submit_array(self, spec: jobs.Spec) -> "Job[NDArray[Any]]":
        return self.submit(spec)

    def _submit_long(self, spec: jobs.Spec) -> Job[dict[str, Any]]:
        return self.submit(spec)

    def _count(self, call: CountCall) -> list[int]:
        deadline = Deadline(call.timeout)
        with deadline:
            job = self._submit_counts(call.spec)
            try:
                return job.result(deadline.left())
            finally:
                with suppress(QueueError):
                    job.forget()

    tokenize = method(jobs.TokenizeSpec, _submit_tokens)
    count = method(CountCall, _count)
    submit_count = method(jobs.CountSpec, _submit_counts)
    decode = method(jobs.DecodeSpec, _submit_texts)
    score = method(jobs.ScoreSpec, _submit_array)
    embed = method(jobs.EmbedSpec, _submit_array)

    tokenize_dataset = method(jobs.DatasetSpec, _submit_long)
    strip = method(jobs.StripSpec, _submit_long)
    dedup = method(jobs.DedupSpec, _submit_long)
    decontaminate = method(jobs.DecontaminateSpec, _submit_long)
    filter = method(jobs.FilterSpec, _submit_long)
    mix = method(jobs.MixSpec, _submit_long)
    score_dataset = method(jobs.ScoreDatasetSpec, _submit_long)
    embed_dataset = method(jobs.EmbedDatasetSpec, _submit_long)
    export = method(jobs.ExportSpec, _submit_long)
    metadata_folder = method(jobs.MetadataFolderSpec, _submit_long)

    def metadata(self, model: PathOrURL, *, out: PathOrURL | None = None) -> "Job[Metadata]":
        """The metadata of a served model, or else of the GGUF file at that location."""
        from tokenmill.gguf.folders import is_served_name

        if not self.is_local and isinstance(model, str) and is_served_name(model, self.models()):
            return self.submit(jobs.MetadataSpec(model=model, out=out))
        return self.submit(jobs.MetadataSpec(location=model, out=out))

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
        fleet = self.dispatcher.fleet()
        return replace(fleet, jobs=[job.spelled(self.spelling) for job in fleet.jobs])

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
        if isinstance(spec, jobs.DecodeSpec):
            changes["documents"] = check_ids(spec.documents)
        elif isinstance(spec, DocumentsSpec):
            changes["documents"] = check_documents(spec.documents)
        # A location means the same to a worker only if it is absolute.
        for field in spec.location_fields():
            given = getattr(spec, field.name)
            if field.has_many_locations:
                changes[field.name] = tuple(storage.absolute(_checked(field.name, each)) for each in given)
            elif given is not None:
                changes[field.name] = storage.absolute(_checked(field.name, given))
        model = jobs.model_of(spec)
        if model is None and isinstance(spec, jobs.LongSpec):
            model = replace(spec, **changes).default_model()
        if model is not None:
            model = named_encoding(model) or model
            changes["model"] = model_location(_checked("model", model)) if self.is_local else str(model)
        if changes.get("out") and hasattr(spec, "run"):
            changes["run"] = jobs.new_run()
        spec = replace(spec, **changes)
        if isinstance(spec, jobs.LongSpec):
            spec.check()
        return spec


def _checked(field: str, location: object) -> PathOrURL:
    if not isinstance(location, str | os.PathLike) or location == "":
        raise UsageError(f"{option(field)} must be a path or a URL, not {location!r}.")
    return location


def _close(dispatchers: dict[int, Dispatcher]) -> None:
    if dispatcher := dispatchers.get(os.getpid()):
        dispatcher.close()
