"""A model at a glance."""

from typing import Any

from tokenmill.gguf.metadata import Metadata

# The values of `general.file_type`. Unlike a tensor's type, one may name a mixture, such as Q4_K_M.
FILE_TYPES = {
    **dict(enumerate(["F32", "F16", "Q4_0", "Q4_1"])),
    **dict(enumerate(["Q8_0", "Q5_0", "Q5_1", "Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M"], start=7)),
    **dict(enumerate(["Q5_K_S", "Q5_K_M", "Q6_K", "IQ2_XXS", "IQ2_XS", "Q2_K_S", "IQ3_XS", "IQ3_XXS"], start=16)),
    **dict(enumerate(["IQ1_S", "IQ4_NL", "IQ3_S", "IQ3_M", "IQ2_S", "IQ2_M", "IQ4_XS", "IQ1_M", "BF16"], start=24)),
    **dict(enumerate(["TQ1_0", "TQ2_0", "MXFP4_MOE", "NVFP4", "Q1_0", "Q2_0", "F8_E4M3"], start=36)),
}


def summarize(metadata: Metadata) -> dict[str, Any]:
    """What the file does not tell is None, and so are the totals of a split model that lacks a part."""
    architecture = _typed(metadata, "general.architecture", str)
    by_type = totals_by_type(metadata)
    sizes = [totals["size"] for totals in by_type.values()]
    whole = not missing_tensors(metadata)
    has_tokens = metadata.types.get("tokenizer.ggml.tokens") == "array[string]"
    return {
        "name": _typed(metadata, "general.name", str),
        "architecture": architecture,
        "parameters": sum(totals["parameters"] for totals in by_type.values()) if whole else None,
        "quantization": FILE_TYPES.get(_typed(metadata, "general.file_type", int)) or next(iter(by_type), None),
        "context": _typed(metadata, f"{architecture}.context_length", int),
        "vocabulary": metadata.length("tokenizer.ggml.tokens") if has_tokens else None,
        "size": sum(sizes) if whole and None not in sizes else None,
        "tensor_types": by_type,
    }


def totals_by_type(metadata: Metadata) -> dict[str, dict[str, Any]]:
    """Tensors, parameters and bytes for each tensor type, most parameters first."""
    by_type: dict[str, dict[str, Any]] = {}
    for tensor in metadata.tensors:
        totals = by_type.setdefault(tensor.type, {"tensors": 0, "parameters": 0, "size": 0})
        totals["tensors"] += 1
        totals["parameters"] += tensor.parameters
        totals["size"] = None if tensor.size is None else totals["size"] + tensor.size
    return dict(sorted(by_type.items(), key=lambda item: -item[1]["parameters"]))


def missing_tensors(metadata: Metadata) -> int:
    """How many tensors of a split model lie in parts that were not found."""
    expected: int = _typed(metadata, "split.tensors.count", int) or 0
    return max(0, expected - len(metadata.tensors))


def _typed(metadata: Metadata, key: str, kind: type) -> Any:
    value = metadata.stored.get(key)
    return value if type(value) is kind else None
