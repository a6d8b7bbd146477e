"""Kubernetes' way of writing amounts: 250m, 1.5Gi, 12e6."""

import re

_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:([KMGTPE]i|[numkMGTPE])|[eE]([-+]?[0-9]{1,2}))?"
)
_POWERS_OF_TEN = dict(zip("numkMGTPE", (-9, -6, -3, 3, 6, 9, 12, 15, 18), strict=True))


def parse_quantity(value: object) -> float:
    if not (match := _QUANTITY.fullmatch(str(value))):
        raise ValueError("must be a quantity, such as 500m or 1.5Gi")
    digits, suffix, exponent = match.groups("")
    if suffix.endswith("i"):
        return float(digits) * 2.0 ** (10 * ("KMGTPE".index(suffix[0]) + 1))
    return float(f"{digits}e{exponent or _POWERS_OF_TEN.get(suffix, 0)}")
