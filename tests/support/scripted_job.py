"""A staged job that misbehaves on request, for tests of local workers. It takes the place of the export job.

The job's `source` is a folder. A file there that is named after a stage ("begin", "0", "1", ..., "finish") says what
that stage does, a word for each attempt. A metadata job for a file called "poison" kills its worker.
"""

import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenmill.errors import InputError, PassingError
from tokenmill.jobs import ExportSpec
from tokenmill_worker.run.local import brood
from tokenmill_worker.run.runner import Runner
from tokenmill_worker.steps import STEPS, Context, Counts, Phase


def advance(spec: ExportSpec, finished: Phase | None, context: Context) -> Phase | dict[str, Any]:
    return finish(spec, finished.state, context) if finished else begin(spec, context)


def begin(spec: ExportSpec, context: Context) -> Phase:
    shards = int(Path(spec.source, "shards").read_text())
    context.expect(shards)
    _act(spec, "begin", context)
    return Phase(name="tokenize", key="plan", tasks=shards, size=100 * shards, state={"shards": shards})


def run(spec: ExportSpec, phase: Phase, index: int, context: Context) -> Counts:
    _act(spec, str(index), context)
    return Counts(size=100, documents=1, tokens=10)


def finish(spec: ExportSpec, state: dict[str, Any], context: Context) -> dict[str, Any]:
    _act(spec, "finish", context)
    return state


def _act(spec: ExportSpec, stage: str, context: Context) -> None:
    folder = Path(spec.source)
    with (folder / f"{stage}.log").open("a") as log:
        log.write(f"{os.getpid()}\n")
    attempt = len((folder / f"{stage}.log").read_text().split()) - 1
    script = (folder / stage).read_text().split() if (folder / stage).exists() else []
    match script[attempt] if attempt < len(script) else "work":
        case "die":
            os.kill(os.getpid(), signal.SIGUSR1)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "stumble":
            raise PassingError("The bucket is busy.")
        case "fail":
            raise InputError("The input is bad.")
        case "crash":
            raise KeyError("a bug")
        case "hold":
            while not (folder / "release").exists():
                context.tick(Counts(size=40))
                time.sleep(0.01)
        case "hang":
            time.sleep(600)


def _run_small_or_die(runner: Runner, specs: Sequence[Any], run_small: Any = Runner.run_small) -> Any:
    if any(str(getattr(spec, "location", "")).endswith("poison") for spec in specs):
        os.kill(os.getpid(), signal.SIGUSR1)
    return run_small(runner, specs)


# A nursery imports the module of a worker's first task, so this reaches every worker that it forks afterwards.
STEPS["export"] = __name__
brood.FROZEN_SECONDS = 0.5
Runner.run_small = _run_small_or_die
