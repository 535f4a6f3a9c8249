"""How the command line spells an option that a message names."""

from tokenmill.jobs.base import fields_of
from tokenmill.jobs.fields import plain_flag
from tokenmill.jobs.registry import LONG_JOBS
from tokenmill.wording import Mention


def as_flag(mention: Mention) -> str:
    name, value = mention
    declared = (fields[name].flag for row in LONG_JOBS.values() if name in (fields := fields_of(row.spec)))
    flag = next(declared, plain_flag(name))
    if value is False:
        return negated(flag)
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    return flag if value is None or value is True else f"{flag} {value}"


def negated(flag: str) -> str:
    return f"--no-{flag.removeprefix('--')}"
