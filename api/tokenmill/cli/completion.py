"""`tokenmill completion`."""

import argparse

from tokenmill.cli import WORKER_COMMANDS, build_parser, summaries
from tokenmill.plugin import find_plugin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shell", choices=["bash", "zsh", "fish", "tcsh", "powershell"], help="the shell that will source the script"
    )


def run(args: argparse.Namespace) -> int:
    import shtab

    parser = build_parser([name for name in summaries() if name not in WORKER_COMMANDS or find_plugin()])
    _complete_files(parser, shtab.FILE)
    print(shtab.complete(parser, args.shell))
    return 0


def _complete_files(parser: argparse.ArgumentParser, files: object) -> None:
    """Nearly every free-form value is a path."""
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _complete_files(command, files)
        elif action.nargs != 0 and action.choices is None and action.type is None:
            vars(action)["complete"] = files
