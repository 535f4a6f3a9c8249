"""Logs on stderr: text for people, or a JSON object a line for collectors."""

import json
import logging
from datetime import UTC, datetime

from tokenmill.cli.terminal import escape
from tokenmill.jobs.flags import as_flag
from tokenmill.wording import spell

_FIELDS = ("model", "worker", "task")


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool, context: dict[str, str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._context = context

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), spell(record.getMessage(), as_flag)
        fields = self._context | {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        traceback = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            entry = {"time": time, "level": level, "message": message, **fields}
            return json.dumps(entry | {"traceback": traceback} if traceback else entry)
        line = escape(" ".join([time, level, *(f"{name}={value}" for name, value in fields.items()), message]))
        return f"{line}\n{escape(traceback, keep_lines=True)}" if traceback else line


def configure(log_format: str, **context: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json", context=context))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("tokenmill_worker").setLevel(logging.INFO)
    logging.captureWarnings(True)
