"""`tokenmill worker`"""

import argparse
import math
import os

from tokenmill.cli import options
from tokenmill.errors import TokenmillError, UsageError
from tokenmill_worker.run.policy import Policy

POLICY = Policy()
# Flag, default, help.
_TIMES = [
    ("--grace", 20, "how long tasks may go on after SIGTERM before they are handed back"),
    ("--lease", 15, "how long after its worker's last sign of life a task moves to another"),
    ("--reconcile", 2, "the pause between two checks of the queues"),
    ("--stall", POLICY.stall, "how long a worker may make no progress before it is replaced"),
    ("--backoff", POLICY.backoff, "the first wait after a transient error; it doubles with each attempt"),
]


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="NAME=PATH",
        action="append",
        required=True,
        help="a GGUF or a Hugging Face tokenizer, and the name that jobs call it by; may be repeated",
    )
    options.add_overrides(parser, "[NAME:]KEY=VALUE")
    options.add_redis(parser)
    parser.add_argument(
        "--workers", metavar="N", type=options.positive, help="workers for each model (default: share out the cores)"
    )
    parser.add_argument(
        "--root",
        metavar="DIR",
        action="append",
        help="a folder or URL under which jobs may read and write; may be repeated (default: the current folder)",
    )
    parser.add_argument("--gpus", metavar="0,1", help="spread workers over these GPUs, or all, on their nearest cores")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument(
        "--gpu-layers",
        metavar="N|all",
        type=options.layers,
        default=0,
        help="give each GPU a worker that runs the weights, with these layers on it",
    )
    weights.add_argument("--no-weights", action="store_true", help="leave losses and embeddings to other daemons")
    parser.add_argument(
        "--metrics-port", metavar="PORT", type=options.natural, help="serve /healthz, /readyz and /metrics here"
    )
    parser.add_argument("--metrics-host", metavar="HOST", default="127.0.0.1", help="(default: %(default)s)")
    parser.add_argument("--log-format", choices=["text", "json"], default="text", help="(default: %(default)s)")
    parser.add_argument(
        "--attempts",
        metavar="N",
        type=options.positive,
        default=POLICY.attempts,
        help="how often a task is tried before its job fails (default: %(default)s)",
    )
    for flag, default, meaning in _TIMES:
        parser.add_argument(
            flag, metavar="SECONDS", type=seconds, default=default, help=f"{meaning} (default: %(default)s)"
        )


def run(args: argparse.Namespace) -> int:
    import logging

    from tokenmill_worker.run.fleet import logs

    options.require_redis(args, "`tokenmill worker`")
    logs.configure(args.log_format)
    try:
        _run_daemon(args)
    except TokenmillError as error:
        if args.log_format == "text":
            raise
        logging.getLogger(__name__).error("%s", error.message)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _run_daemon(args: argparse.Namespace) -> None:
    import logging

    from msgspec.structs import replace

    from tokenmill import storage
    from tokenmill.queue.records import WEIGHTS
    from tokenmill_worker.cpus import usable_cores, usable_memory
    from tokenmill_worker.run.fleet import probes
    from tokenmill_worker.run.fleet.daemon import Daemon
    from tokenmill_worker.run.fleet.reconciler import Reconciler
    from tokenmill_worker.run.fleet.roles import assign_roles, find_weights
    from tokenmill_worker.run.fleet.settings import Settings
    from tokenmill_worker.run.placement import place

    for name in ("lease", "reconcile", "stall"):
        if not getattr(args, name):
            raise UsageError(f"--{name} must be more than 0 seconds.")
    models = _read_models(args.model)
    # A worker is not replaced sooner than its tasks would move.
    silence = max(POLICY.silence, args.lease)
    policy = Policy(attempts=args.attempts, backoff=args.backoff, stall=args.stall, silence=silence)
    flags = {name: getattr(args, name) for name in ("redis", "lease", "reconcile", "grace", "log_format")}
    settings = Settings(roots=read_roots(args.root), policy=policy, **flags)
    gpus, overrides = place(args.gpus, args.gpu_layers), _read_overrides(args.overrides, list(models))
    weights = {} if args.no_weights else find_weights(models, required=bool(args.gpu_layers))
    assigned = assign_roles(models, weights, gpus, workers=args.workers, cores=usable_cores(), memory=usable_memory())
    roles = [replace(role, overrides=overrides.get(role.model, {})) for role in assigned]
    names = [*(role.model for role in roles), *(role.model + WEIGHTS for role in roles if role.threads)]

    log = logging.getLogger(__name__)
    listener = None
    if args.metrics_port is not None:
        listener = probes.listen(args.metrics_host, args.metrics_port)
        log.info("Health and metrics are on %s port %d.", args.metrics_host, listener.getsockname()[1])
    reconciler = Reconciler(settings, list(dict.fromkeys(names)))
    roots = ", ".join(map(storage.redact, settings.roots))
    log.info("Starting %d workers for %s. Jobs may read and write under %s.", len(roles), ", ".join(models), roots)
    Daemon(settings, roles, reconciler, listener).run()


def _read_models(pairs: list[str]) -> dict[str, str]:
    from tokenmill import storage
    from tokenmill.models import model_location
    from tokenmill.queue.records import check_model_name

    models: dict[str, str] = {}
    for pair in pairs:
        name, _, location = pair.partition("=")
        if not location or storage.is_remote(pair):
            raise UsageError(f"--model {storage.redact(pair)} lacks a name or a path. Write it as NAME=PATH.")
        if check_model_name(name) in models:
            raise UsageError(f'--model names "{name}" twice. Give each model a name of its own.')
        models[name] = model_location(location)
    return models


def _read_overrides(given: dict[str, str], models: list[str]) -> dict[str, dict[str, str]]:
    from tokenmill.gguf.overrides import check_overrides

    overrides: dict[str, dict[str, str]] = {}
    for named, value in given.items():
        name, _, key = named.rpartition(":")
        if name not in models and (name or len(models) > 1):
            raise UsageError(f"--set {named} must name one of the models, as in --set {models[0]}:{key}={value}.")
        check_overrides({key: value})
        overrides.setdefault(name or models[0], {})[key] = value
    return overrides


def read_roots(given: list[str] | None) -> list[str]:
    from tokenmill import storage

    if not given and os.getcwd() == "/":
        raise UsageError("Started in /, jobs could reach every file. Choose folders with --root.")
    roots = [storage.absolute(root) for root in given or ["."]]
    for root in roots:
        if not storage.is_remote(root) and not os.path.isdir(root):
            raise UsageError(f"--root {root} is not a folder. Create it, or check the path.")
    return roots
