"""The keys that `--set KEY=VALUE` may change, and their types."""

from collections.abc import Mapping

from tokenmill.errors import UsageError

Overrides = Mapping[str, str | int | bool]

_ROLES = ("bos", "eos", "eot", "eom", "unknown", "seperator", "padding", "mask")  # sic
_FIM_ROLES = ("pre", "suf", "mid", "pad", "rep", "sep")
_FLAGS = (
    *("add_bos_token", "add_eos_token", "add_sep_token", "add_space_prefix", "remove_extra_whitespaces"),
    *("clean_spaces", "dna_auto_tags", "normalizer.nfc", "normalizer.lowercase", "normalizer.strip_accents"),
)
# Every single value that llama.cpp reads for a vocabulary.
TYPES = {
    **dict.fromkeys(("general.architecture", "general.name"), "string"),
    **{f"tokenizer.ggml.{name}": "string" for name in ("model", "pre", "metaspace.prepend_scheme")},
    **{f"tokenizer.ggml.{role}_token_id": "uint32" for role in (*_ROLES, *(f"fim_{role}" for role in _FIM_ROLES))},
    **{f"tokenizer.ggml.{name}": "bool" for name in _FLAGS},
}


def check_overrides(overrides: Overrides) -> dict[str, str | int | bool]:
    """Each value in its key's type. A key that nothing reads is refused, since its user expects an effect."""
    if not isinstance(overrides, Mapping):
        raise UsageError(f"overrides must be a dict of keys and values, not {overrides!r}.")
    return {key: _typed(key, value) for key, value in overrides.items()}


def _typed(key: str, value: object) -> str | int | bool:
    if key not in TYPES:
        from difflib import get_close_matches

        names = {name.rpartition("ggml.")[2]: name for name in TYPES}
        [nearest] = get_close_matches(str(key).rpartition("ggml.")[2], names, n=1, cutoff=0)
        raise UsageError(f"{key!r} is not a key that can be set. The nearest is {names[nearest]}.")
    text = str(value)
    if TYPES[key] == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if TYPES[key] == "uint32" and text.isdecimal() and len(text) < 10:
        return int(text)
    if TYPES[key] == "string" and isinstance(value, str) and value.isprintable():
        return value
    wanted = {"bool": "true or false", "uint32": "a token's id", "string": "a name"}[TYPES[key]]
    raise UsageError(f"{key} cannot be set to {value!r}. Give {wanted}.")
