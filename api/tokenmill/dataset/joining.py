"""Several datasets as one: what they must agree on, and what their manifests add up to."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tokenmill import layout, storage
from tokenmill.errors import DatasetError
from tokenmill.layout import Json
from tokenmill.wording import option

if TYPE_CHECKING:
    import pyarrow

    from tokenmill.dataset.parts import Stored

OTHER_MEANING = "their ids mean other tokens. Tokenize both with one model"
_AGREEMENTS: dict[str, Callable[[Json], object]] = {
    OTHER_MEANING: lambda manifest: meaning(manifest),
    "one holds chats and the other plain text, which has no mask. Keep them apart": lambda manifest: manifest["mask"],
    "their documents have other BOS and EOS tokens added. Tokenize both with the same "
    f"{option('append_eos')}, {option('eos_token')} and {option('add_special', False)}": lambda manifest: (
        manifest["prefix"],
        manifest["suffix"],
    ),
}


def meaning(manifest: Json) -> str:
    """The same for two datasets if each id stands for the same bytes in both."""
    return str(manifest["files"][layout.pieces_path(manifest["plan"])]["xxh3"])


def refusal(one: str, other: str, reason: str) -> DatasetError:
    return DatasetError(f"{storage.redact(one)} and {storage.redact(other)} cannot be used together: {reason}.")


def join_manifests(datasets: "Sequence[Stored]") -> Json:
    """The keys that describe the documents. Raises DatasetError for datasets that do not belong together."""
    first, manifests = datasets[0], [dataset.manifest for dataset in datasets]
    for dataset in datasets:
        for reason, fact in _AGREEMENTS.items():
            if fact(dataset.manifest) != fact(first.manifest):
                raise refusal(first.folder, dataset.folder, reason)
    _check_spaces(datasets)
    filled = [manifest["lengths"] for manifest in manifests if manifest["documents"]] or [first.manifest["lengths"]]
    steps = {step["plan"]: step for dataset in datasets for step in dataset.steps}
    return {
        **{name: first.manifest[name] for name in layout.DESCRIPTION},
        "vocabulary": _join_vocabularies([manifest["vocabulary"] for manifest in manifests]),
        **{name: sum(manifest[name] for manifest in manifests) for name in ("documents", "tokens", "learned")},
        "lengths": {"min": min(each["min"] for each in filled), "max": max(each["max"] for each in filled)},
        **join_columns(datasets),
        "steps": list(steps.values()),
    }


def join_columns(datasets: "Sequence[Stored]") -> Json:
    """A manifest's `kept` and `columns`."""
    origins: dict[str, tuple[str, Json]] = {}
    for dataset in datasets:
        for name in dataset.manifest["kept"]:
            origin = dataset.manifest.get("columns", {}).get(name)
            folder, other = origins.setdefault(name, (dataset.folder, origin))
            if origin != other:
                raise refusal(folder, dataset.folder, f'other weights or settings made their column "{name}"')
    return {"kept": list(origins), "columns": {name: origin for name, (_, origin) in origins.items() if origin}}


def _check_spaces(datasets: "Sequence[Stored]") -> None:
    """Release 0.1.0 did not record whether its tokenizer adds a space."""
    folders = {dataset.manifest["vocabulary"].get("adds_space"): dataset.folder for dataset in datasets}
    if True in folders and False in folders:
        reason = "only the first one's tokenizer puts a space before each text. Tokenize both with one model"
        raise refusal(folders[True], folders[False], reason)


def _join_vocabularies(vocabularies: list[Json]) -> Json:
    """Chats may have gone through several templates. Their lines are known only if every dataset lists its own."""
    joined = {name: value for name, value in vocabularies[0].items() if name != "template_lines"}
    if given := list(dict.fromkeys(filter(None, (each.get("chat_template") for each in vocabularies)))):
        joined["chat_template"] = given[0]
    if len(given) > 1 or any(each.get("several_templates") for each in vocabularies):
        joined["several_templates"] = True
    if all("template_lines" in each for each in vocabularies):
        joined["template_lines"] = sorted({line for each in vocabularies for line in each["template_lines"]})
    return joined


def join_schemas(datasets: "Sequence[Stored]") -> "pyarrow.Schema":
    import pyarrow

    from tokenmill.dataset.columns import common_type
    from tokenmill.dataset.integers import holds

    types: dict[str, tuple[str, pyarrow.DataType]] = {}
    for dataset in datasets:
        for column in dataset.schema:
            folder, kind = types.get(column.name, (dataset.folder, column.type))
            if (common := common_type([kind, column.type])) is None:
                reason = f'their column "{column.name}" has the types {kind} and {column.type}'
                raise refusal(folder, dataset.folder, reason)
            types[column.name] = (folder if common == kind else dataset.folder), common
    for dataset in datasets:
        for name in dataset.schema.names:
            _, kind = types[name]
            if not holds(pyarrow.field(name, kind), dataset.manifest.get("integer_bits", {})):
                reason = f'their column "{name}" would have the type {kind}, which cannot hold its largest integers'
                other = next(each for each in datasets if _type_of(each, name) not in (None, _type_of(dataset, name)))
                raise refusal(dataset.folder, other.folder, reason)
    return pyarrow.schema({name: kind for name, (_, kind) in types.items()})


def _type_of(dataset: "Stored", name: str) -> "pyarrow.DataType | None":
    return dataset.schema.field(name).type if name in dataset.schema.names else None
