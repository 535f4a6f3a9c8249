"""How the command line spells a field."""

from tokenmill.wording import Mention

_RENAMED = {"overrides": "--set", "template_vars": "--template-var", "column": "--as"}


def as_flag(mention: Mention) -> str:
    field, value = mention
    flag = _RENAMED.get(field) or f"--{field.replace('_', '-')}"
    if value is False:
        return f"--no-{flag.removeprefix('--')}"
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    return flag if value is None or value is True else f"{flag} {value}"
