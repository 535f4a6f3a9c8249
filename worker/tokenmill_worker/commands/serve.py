"""`tokenmill serve`"""

import argparse
import os
import re
from pathlib import Path

from tokenmill.cli import options
from tokenmill.errors import UsageError
from tokenmill_worker.commands.worker import read_roots, seconds

TOKEN_VARIABLE = "TOKENMILL_SERVE_TOKEN"
MIN_TOKEN_LENGTH = 16
TIMEOUT = 60


def port(text: str) -> int:
    if options.natural(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, required=False)
    options.add_redis(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs your token (default: %(default)s)")
    parser.add_argument("--port", type=port, default=8080, help="0 takes a free one (default: %(default)s)")
    parser.add_argument(
        "--token-file",
        metavar="FILE",
        help=f"holds the token that requests must carry (default: ${TOKEN_VARIABLE}, or a new one for files and jobs)",
    )
    parser.add_argument(
        "--root",
        metavar="DIR",
        action="append",
        help="a folder or URL that the server and local workers may use; may be repeated (default: the current folder)",
    )
    options.add_workers(parser)
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=seconds, default=TIMEOUT, help="the longest request (default: %(default)s)"
    )
    parser.add_argument("--log-format", choices=["text", "json"], default="text", help="(default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    if not args.model and not args.redis:
        raise UsageError("There is nothing to serve. Give --model PATH, or --redis URL for a fleet.")
    if not args.timeout:
        raise UsageError("--timeout must be more than 0 seconds.")
    given, roots = _read_token(args.token_file), read_roots(args.root)

    import uvloop

    from tokenmill.async_client import AsyncClient
    from tokenmill.models import model_location
    from tokenmill_worker.run.fleet import logs
    from tokenmill_worker.serve.access import Token
    from tokenmill_worker.serve.server import listen, serve

    logs.configure(args.log_format)
    model = args.model if args.redis else model_location(args.model)
    token = Token(given, is_given=True) if given else Token.make()
    with listen(args.host, args.port, token=token) as listener:
        client = AsyncClient(args.redis or None, workers=args.workers)
        uvloop.run(
            serve(
                listener,
                client,
                model=model,
                overrides=args.overrides,
                processes=args.workers,
                roots=roots,
                token=token,
                timeout=args.timeout,
                # A fleet that scales from zero needs a longer one.
                awaits_weights=args.timeout > TIMEOUT,
            )
        )
    return 0


def _read_token(file: str | None) -> str | None:
    """Never from a flag, since other users can read a command line."""
    if file is None and TOKEN_VARIABLE not in os.environ:
        return None
    text = os.environ[TOKEN_VARIABLE] if file is None else Path(file).read_text("utf-8-sig", errors="replace")
    token = text.strip()
    if len(token) < MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token):
        raise UsageError(
            f"The token in {file or TOKEN_VARIABLE} must be {MIN_TOKEN_LENGTH} or more ASCII characters with no space. "
            "`openssl rand -hex 24` makes one."
        )
    return token
