"""What `tokenmill score` and `tokenmill embed` share."""

import argparse
import time
from typing import Any

from tokenmill.cli import options, steps, tokenize
from tokenmill.cli.terminal import format_duration


def add_arguments(parser: argparse.ArgumentParser) -> Any:
    """Returns the group for the command's own flags."""
    parser.add_argument("inputs", metavar="INPUT", nargs="*", help="datasets, or files as for `tokenize`")
    parser.add_argument("--model", required=True, help="a GGUF file with weights; with --redis, the served name")
    options.add_overrides(parser)
    steps.add_output(parser)
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--context", metavar="N", type=options.positive, help="tokens read at once (default: the model's, up to 8192)"
    )
    group.add_argument("--gpus", metavar="LIST", help="run one worker on each of these GPUs, such as 0,1 or all")
    group.add_argument(
        "--gpu-layers", metavar="N|all", type=options.layers, help="the layers on a GPU (default with --gpus: all)"
    )
    return group


def run(args: argparse.Namespace, kind: Any) -> int:
    started = time.perf_counter()
    if manifest := tokenize.run_on_files(args, kind):
        steps.report(args, manifest, ("time", format_duration(time.perf_counter() - started)))
    return 0
