"""What a producer can ask for. Each kind of job is declared once, by its spec.

Specs are msgspec structs: use `msgspec.structs.replace`, `msgspec.to_builtins` and `msgspec.convert` on them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenmill.jobs.base import LongSpec, is_earlier, model_of, new_run
    from tokenmill.jobs.decontaminate import DecontaminateSpec
    from tokenmill.jobs.dedup import DedupSpec
    from tokenmill.jobs.derived import DerivedSpec
    from tokenmill.jobs.embed import EmbedDatasetSpec
    from tokenmill.jobs.export import ExportSpec, Format
    from tokenmill.jobs.files import STDIN, FilesSpec, InputFormat
    from tokenmill.jobs.filter import FilterSpec
    from tokenmill.jobs.kinds import SMALL_KINDS, WEIGHTS_KINDS, WeightsDatasetSpec
    from tokenmill.jobs.metadata import MetadataFolderSpec
    from tokenmill.jobs.mix import MixSpec
    from tokenmill.jobs.payload import VERSION, Spec, decode, encode
    from tokenmill.jobs.registry import LONG_JOBS
    from tokenmill.jobs.score import ScoreDatasetSpec
    from tokenmill.jobs.shared import ContextLength, EngineChoice, Pooling
    from tokenmill.jobs.small import CountSpec, DecodeSpec, EmbedSpec, MetadataSpec, ScoreSpec, SmallSpec, TokenizeSpec
    from tokenmill.jobs.strip import StripSpec
    from tokenmill.jobs.tokenize import DatasetSpec

__all__ = [
    "LONG_JOBS",
    "SMALL_KINDS",
    "STDIN",
    "VERSION",
    "WEIGHTS_KINDS",
    "ContextLength",
    "CountSpec",
    "DatasetSpec",
    "DecodeSpec",
    "DecontaminateSpec",
    "DedupSpec",
    "DerivedSpec",
    "EmbedDatasetSpec",
    "EmbedSpec",
    "EngineChoice",
    "ExportSpec",
    "FilesSpec",
    "FilterSpec",
    "Format",
    "InputFormat",
    "LongSpec",
    "MetadataFolderSpec",
    "MetadataSpec",
    "MixSpec",
    "Pooling",
    "ScoreDatasetSpec",
    "ScoreSpec",
    "SmallSpec",
    "Spec",
    "StripSpec",
    "TokenizeSpec",
    "WeightsDatasetSpec",
    "decode",
    "encode",
    "is_earlier",
    "model_of",
    "new_run",
]

# Imported on first use, so that `tokenmill --help` and a `Tokenizer` do not wait for specs that they never use.
_NAMES = {
    "base": ("LongSpec", "is_earlier", "model_of", "new_run"),
    "decontaminate": ("DecontaminateSpec",),
    "dedup": ("DedupSpec",),
    "derived": ("DerivedSpec",),
    "embed": ("EmbedDatasetSpec",),
    "export": ("ExportSpec", "Format"),
    "files": ("STDIN", "FilesSpec", "InputFormat"),
    "filter": ("FilterSpec",),
    "kinds": ("SMALL_KINDS", "WEIGHTS_KINDS", "WeightsDatasetSpec"),
    "metadata": ("MetadataFolderSpec",),
    "mix": ("MixSpec",),
    "payload": ("VERSION", "Spec", "decode", "encode"),
    "registry": ("LONG_JOBS",),
    "score": ("ScoreDatasetSpec",),
    "shared": ("ContextLength", "EngineChoice", "Pooling"),
    "small": ("CountSpec", "DecodeSpec", "EmbedSpec", "MetadataSpec", "ScoreSpec", "SmallSpec", "TokenizeSpec"),
    "strip": ("StripSpec",),
    "tokenize": ("DatasetSpec",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
