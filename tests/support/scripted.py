"""A stand-in for the dataset job, so that a test can hold, hang or crash a real worker at a known point.

Each input names what its shard does. Every try leaves a file `SHARD.PID.TIME` in the output folder.
"""

import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from tokenmill.errors import IncompatibleWorkerError, PassingError
from tokenmill.jobs import DatasetSpec
from tokenmill_worker.run.runner import Runner
from tokenmill_worker.steps import STEPS, Context, Counts, Phase

# A small job with this document kills its worker.
POISON = "poison"


def install() -> None:
    STEPS["dataset"] = __name__
    run_small = Runner.run_small

    def run_or_die(runner: Runner, specs: Any) -> Any:
        if any(POISON in spec.documents for spec in specs):
            os.kill(os.getpid(), signal.SIGKILL)
        return run_small(runner, specs)

    Runner.run_small = run_or_die  # type: ignore[method-assign,assignment]


def tries(out: Path, shard: int = 0) -> list[int]:
    """The process id of each try, in order."""
    paths = sorted(out.glob(f"{shard}.*"), key=lambda path: int(path.name.split(".")[2]))
    return [int(path.name.split(".")[1]) for path in paths]


def release(out: Path) -> None:
    (out / "released").touch()


def advance(spec: DatasetSpec, finished: Phase | None, context: Context) -> Phase | dict[str, Any]:
    return finish(spec, finished.state, context) if finished else begin(spec, context)


def begin(spec: DatasetSpec, context: Context) -> Phase:
    Path(str(spec.out)).mkdir(exist_ok=True)
    return Phase(name="tokenize", key="scripted", tasks=len(spec.inputs))


def run(spec: DatasetSpec, phase: Phase, index: int, context: Context) -> Counts:
    out = Path(str(spec.out))
    earlier = len(tries(out, index))
    (out / f"{index}.{os.getpid()}.{time.time_ns()}").touch()
    match Path(spec.inputs[index]).name:
        case "hold":
            while not (out / "released").exists():
                context.tick(Counts(documents=1))
                time.sleep(0.01)
        case "hang-once" if not earlier:
            time.sleep(sys.maxsize >> 32)
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "flaky" if earlier < 2:
            raise PassingError("Storage is busy.")
        case "new-only" if os.environ.get("OLD_RELEASE"):
            raise IncompatibleWorkerError("This worker has another fingerprint.")
        case "bug":
            raise ZeroDivisionError("a bug")
    return Counts(documents=1)


def finish(spec: DatasetSpec, state: dict[str, Any], context: Context) -> dict[str, Any]:
    return {}
