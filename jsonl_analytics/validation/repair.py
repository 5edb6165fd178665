"""Mends what Python's JSON allows and a table cannot hold: lone surrogates, NaN and infinities."""

import re
import sys
from typing import Any

from jsonl_analytics.validation.issues import Fault, KeyPath, field_name

SURROGATE = re.compile(r"[\ud800-\udfff]")
_READ_AS_NULL = " was read as null"


def repaired(value: Any, faults: list[Fault], path: KeyPath = ()) -> Any:
    """Give a mended copy of the value, and add a warning to `faults` for each repair."""
    kind = type(value)
    if kind is str:
        if value.isascii() or not SURROGATE.search(value):
            return value
        faults.append(Fault("lone_surrogate", field_name(path), "half a surrogate pair became U+FFFD"))
        return SURROGATE.sub("\ufffd", value)
    if kind is dict:
        keys = [repaired(key, faults, path) for key in value]
        pairs = zip(keys, value.values(), strict=True)
        return {key: repaired(item, faults, (*path, key)) for key, item in pairs}
    if kind is list:
        return [repaired(item, faults, (*path, at)) for at, item in enumerate(value)]
    if kind in (int, float) and not abs(value) <= sys.float_info.max:
        name = "NaN"
        if value > 0:
            name = "Infinity"
        elif value < 0:
            name = "-Infinity"
        faults.append(Fault("non_finite_as_null", field_name(path), name + _READ_AS_NULL))
        return None
    return value


def with_null_refused(repairs: list[Fault], faults: list[Fault]) -> list[Fault]:
    """Where the schema refuses the null that a NaN became, tell of the NaN and not of the null."""
    nulled = {fault.field: fault for fault in repairs if fault.code == "non_finite_as_null"}
    refused = {fault.field for fault in faults if fault.code == "wrong_type" and fault.field in nulled}
    reported = [fault for fault in repairs if fault.field not in refused]
    for fault in faults:
        if fault.field in refused:
            name = nulled[fault.field].message.removesuffix(_READ_AS_NULL)
            reported.append(Fault("not_finite", fault.field, f"{name} is not allowed here"))
        else:
            reported.append(fault)
    return reported
