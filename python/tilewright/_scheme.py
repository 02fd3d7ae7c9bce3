"""How a weight is quantised, and which choices each format allows."""

from typing import Literal, NamedTuple, get_args

from ._native import Error

Format = Literal["int4", "int8", "fp8", "fp8_block", "mxfp4", "nvfp4"]

INTEGER_FORMATS = "int4", "int8"
FP8_FORMATS = "fp8", "fp8_block"
# The columns that share a scale in the other formats. None is a whole row.
FIXED_GROUPS = {"fp8": None, "fp8_block": 128, "mxfp4": 32, "nvfp4": 16}


class Scheme(NamedTuple):
    """The library's `quantized::Scheme`. Only an integer format departs from the defaults."""

    format: Format
    group_size: int | None = None
    symmetric: bool = True
    scale_dtype: str = "f16"
    act_order: bool = False

    @property
    def columns_per_scale(self) -> int | None:
        return FIXED_GROUPS.get(self.format, self.group_size)


def scheme_of(format: Format, group_size: int | None, symmetric: bool, scale_dtype: str) -> Scheme:
    """From a caller's arguments, or an error that names the faulty one."""
    if not isinstance(format, str) or format not in get_args(Format):
        names = ", ".join(map(repr, get_args(Format)))
        raise Error(f"format must be one of {names}, not {format!r}")
    if not isinstance(symmetric, bool):
        raise Error(f"symmetric must be True or False, not {symmetric!r}")
    if format in INTEGER_FORMATS:
        if group_size is not None and not (
            type(group_size) is int and 0 < group_size < 2**31 and group_size % 32 == 0
        ):
            raise Error(
                "group_size must be a positive multiple of 32, or None for one scale a row, "
                f"not {group_size!r}"
            )
        return Scheme(format, group_size, symmetric, scale_dtype)
    if group_size not in (None, fixed := FIXED_GROUPS[format]):
        share = f"each {fixed} columns" if fixed else "each row"
        raise Error(f"{format} has a scale for {share}, so group_size cannot be {group_size!r}")
    if not symmetric:
        raise Error(f"{format} has no zero points, so it is always symmetric")
    return Scheme(format)
