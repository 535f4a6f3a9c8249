"""Keeps integers exact. A float holds those of up to 53 bits, and ids often have more.

So whether a column of integers may become one of floats depends on its values. Each part records its `integer_bits`:
the bits of the largest magnitude in each column that has more than 53, as in `{"id": 61, "meta.hash": 64}`.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa

FLOAT_BITS = 53

Bits = Mapping[str, int]


def integer_bits(*tables: pa.Table) -> dict[str, int]:
    found: dict[str, int] = {}
    for batch in (batch for table in tables for batch in table.to_batches()):
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            for path, values in leaves(name, column):
                found[path] = max(_bits(values), found.get(path, 0))
    return {path: bits for path, bits in found.items() if bits > FLOAT_BITS}


def holds(column: pa.Field, bits: Bits) -> bool:
    """Whether this column's type holds integers of these sizes exactly."""
    for path, values in leaves(column.name, pa.nulls(0, column.type)):
        needed = bits.get(path, 0)
        if pa.types.is_floating(values.type) and needed > FLOAT_BITS:
            return False
        if values.type == pa.int64() and needed > 63:
            return False
    return True


def leaves(path: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """The plain values inside structs, maps and lists of any depth, each with its dotted path."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        yield from leaves(path, values.dictionary)
    elif pa.types.is_struct(kind):
        for name, member in zip(kind.names, values.flatten(), strict=True):
            yield from leaves(f"{path}.{name}", member)
    elif pa.types.is_map(kind):
        yield from leaves(path, values.view(pa.list_(kind.field(0))))
    elif hasattr(kind, "value_field"):
        yield from leaves(path, values.flatten())
    else:
        yield path, values


def _bits(values: pa.Array) -> int:
    if values.type not in (pa.int64(), pa.uint64()) and not pa.types.is_decimal(values.type):
        return 0
    import pyarrow.compute as pc

    extremes = pc.min_max(values).as_py()
    # In two's complement, -2**63 needs no more bits than 2**63 - 1.
    return max(int(extremes["max"] or 0), ~int(extremes["min"] or 0), 0).bit_length()
