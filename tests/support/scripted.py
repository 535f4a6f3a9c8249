"""A stand-in for the dataset step, so that a test can hold, hang or crash a real worker at a known point.

A job has phases of given names and sizes. Its tasks are "plan", then "a0", "a1" and so on for a phase "a", then
"after-a". Each task can be given acts, a word for each try, and logs the process id of each try in the output folder.
Phases whose names start with "free" need no model. A small job with the document "poison" kills its worker.
"""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from tokenmill.errors import IncompatibleWorkerError, InputError, TransientError
from tokenmill.jobs import LONG_JOBS, DatasetSpec
from tokenmill.storage import progress
from tokenmill_worker.commands import worker as worker_command
from tokenmill_worker.run.policy import Policy
from tokenmill_worker.run.worker import Worker
from tokenmill_worker.steps import Context, Counts, Phase

COUNTS = Counts(size=100, documents=1, tokens=10)


def job(
    model: object, out: Path | str, phases: Mapping[str, int], acts: Mapping[str, str] | None = None, **options: Any
) -> DatasetSpec:
    """`done` in the options lists the first phase's tasks that an earlier run finished."""
    script = {"phases": list(phases.items()), "acts": acts or {}, "done": options.pop("done", [])}
    return DatasetSpec(model=str(model), inputs=("/in",), out=str(out), template_vars=script, **options)


def tries(out: Path, task: str) -> list[int]:
    log = out / f"{task}.log"
    return [int(pid) for pid in log.read_text().split()] if log.exists() else []


def release(out: Path) -> None:
    (out / "released").touch()


def has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def advance(spec: DatasetSpec, finished: Phase | None, context: Context) -> Phase | dict[str, Any]:
    passed = [*finished.state["passed"], finished.name] if finished else []
    coming = spec.template_vars["phases"][len(passed) :]
    if not finished:
        Path(str(spec.out)).mkdir(exist_ok=True)
        context.expect(coming[0][1] if coming else 0)
    _act(spec, f"after-{finished.name}" if finished else "plan", context)
    if not coming:
        return {"phases": passed}
    name, tasks = coming[0]
    done = [] if finished else spec.template_vars["done"]
    return Phase(
        name=name,
        key=f"key-{name}",
        tasks=tasks,
        needs="nothing" if name.startswith("free") else "vocabulary",
        state={"passed": passed},
        size=tasks * COUNTS.size,
        max_rejects=None if finished else spec.max_rejects,
        done=done,
        totals=sum([COUNTS] * len(done), Counts()),
    )


def run(spec: DatasetSpec, phase: Phase, index: int, context: Context) -> Counts:
    return COUNTS + Counts(rejected=int(_act(spec, f"{phase.name}{index}", context) == "reject"))


def _act(spec: DatasetSpec, task: str, context: Context) -> str:
    out = Path(str(spec.out))
    acts = spec.template_vars["acts"].get(task, "").split()[len(tries(out, task)) :]
    with (out / f"{task}.log").open("a") as log:
        log.write(f"{os.getpid()}\n")
    match act := acts[0] if acts else "work":
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "stumble":
            raise TransientError("The bucket is busy.")
        case "fail":
            raise InputError("The input is bad.")
        case "crash":
            raise KeyError("a bug")
        case "new-only" if os.environ.get("OLD_RELEASE"):
            raise IncompatibleWorkerError("This worker writes other bytes.")
        case "hold" | "upload":
            while not (out / "released").exists():
                context.tick(Counts(size=40)) if act == "hold" else progress.report()
                time.sleep(0.01)
        case "until-cancelled":
            while True:
                context.tick(Counts())
                time.sleep(0.01)
        case "hang":
            time.sleep(600)
        case "spin":
            while True:
                os.getpid()
    return act


def _run_small_or_die(worker: Worker, payloads: Sequence[Any], *rest: Any, run_small: Any = Worker.run_small) -> Any:
    if b'"poison"' in repr(payloads).encode():
        os.kill(os.getpid(), signal.SIGKILL)
    return run_small(worker, payloads, *rest)


def install() -> None:
    LONG_JOBS["dataset"] = LONG_JOBS["dataset"]._replace(step=__name__)
    if "SCRIPTED_SILENCE" in os.environ:
        worker_command.POLICY = Policy(silence=float(os.environ["SCRIPTED_SILENCE"]))
    Worker.run_small = _run_small_or_die  # type: ignore[method-assign,assignment]
