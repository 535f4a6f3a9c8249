"""`tokenmill declare`"""

import argparse

from tokenmill.cli import options
from tokenmill.cli.terminal import note


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="+", help="a name that a daemon will serve a model under")
    parser.add_argument("--remove", action="store_true", help="refuse new jobs for these names, once no daemon runs")
    options.add_redis(parser)


def run(args: argparse.Namespace) -> int:
    from tokenmill.queue import overview
    from tokenmill.queue.connection import Connection
    from tokenmill.queue.records import check_model_name

    options.require_redis(args, "`tokenmill declare`")
    names = [check_model_name(name) for name in args.names]
    connection = Connection(args.redis)
    (overview.undeclare if args.remove else overview.declare)(connection, names)
    note(f"Declared at {connection.address}: {', '.join(overview.models(connection)) or 'no model'}.")
    return 0
