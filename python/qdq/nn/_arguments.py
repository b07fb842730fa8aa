"""Checks of the numbers that a constructor takes."""

import math
import numbers

from qdq.errors import QDQError


def require_integer(value: object, what: str, least: float = -math.inf) -> int:
    """Also takes a whole float, as a search over hyperparameters gives."""
    if not isinstance(value, numbers.Real) or not float(value).is_integer() or float(value) < least:
        bound = "" if least == -math.inf else f", {least} or more"
        raise QDQError(f"{what} must be an integer{bound}, but is {value!r}")
    return int(float(value))


def require_number(value: object, what: str, positive: bool = False) -> float:
    if (
        not isinstance(value, numbers.Real)
        or not (0 if positive else -math.inf) < float(value) < math.inf
    ):
        raise QDQError(f"{what} must be a finite number{' above 0' * positive}, but is {value!r}")
    return float(value)
