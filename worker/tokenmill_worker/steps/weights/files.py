"""`score` and `embed` take files as `tokenize` does, and tokenize them as their first phase."""

from tokenmill.errors import UsageError
from tokenmill.jobs import DatasetSpec, EmbedDatasetSpec, WeightsDatasetSpec
from tokenmill.jobs.base import fields_of
from tokenmill.wording import option

# The fields that mean something for a dataset too.
_COMMON = {"model", "overrides", "inputs", "out", "cwd", "run", "overwrite", "engine"}


def tokenizing_spec(spec: WeightsDatasetSpec) -> DatasetSpec:
    fields = {name: getattr(spec, name) for name in fields_of(DatasetSpec) if name in fields_of(type(spec))}
    if isinstance(spec, EmbedDatasetSpec) and spec.overlong in ("mean", "split"):
        # These are about the model's context, and take effect after tokenizing.
        del fields["overlong"], fields["overlap"]
    return DatasetSpec(**fields)


def refuse_file_options(spec: DatasetSpec) -> None:
    """For a job whose inputs are datasets."""
    for name, field in fields_of(DatasetSpec).items():
        if name not in _COMMON and (value := getattr(spec, name)) != field.default:
            given = option(name, value if isinstance(value, bool) else None)
            raise UsageError(f"{given} is for files, and the input is a dataset, which is tokenized already.")
