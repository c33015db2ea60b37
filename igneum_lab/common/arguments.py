"""Checks on the arguments of public functions."""

import difflib
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_TEXT = 4096


class NotApplicable(ValueError):  # noqa: N818 - it is no mistake of the user's
    """A tool has no meaning for a design. The message says why, in one sentence."""


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence to follow an error's, with a space before it. It is empty if no known name is close."""
    close = difflib.get_close_matches(str(name)[:100], list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""


def whole(name: str, value: Any, low: int, high: int, *, step: int = 1, noun: str = "a whole number") -> int:
    """Return `value` as an int, or raise an error that names the argument and its range."""
    if type(value) is int and low <= value <= high and not value % step:
        return value
    wanted = f"{name} must be {noun if step == 1 else f'a multiple of {step}'} from {low:,} to {high:,}"
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{wanted}, not {reprlib.repr(value)}")
    if not low <= int(value) <= high or int(value) % step:
        raise ValueError(f"{wanted}, not {int(value):,}")
    return int(value)


def percent(name: str, value: Any) -> int:
    return whole(name, value, 0, 100, noun="a whole percent")


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {reprlib.repr(value)}")
    if len(value) > MAX_TEXT:
        raise ValueError(f"{name} has {len(value):,} characters; the limit is {MAX_TEXT:,}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{name} is not valid Unicode: {error}") from None
    return str(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def instance(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {reprlib.repr(value)}")


def words(name: str, values: Any, high: int = 2**32 - 1) -> NDArray[np.uint32]:
    """Return a sequence of whole numbers as a flat uint32 array, with none wrapped or rounded."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence of whole numbers, not {reprlib.repr(values)}")
    if isinstance(values, np.ndarray) and values.dtype == np.uint32:
        all_fit = high == 2**32 - 1 or values.max(initial=0) <= high
        if all_fit:
            return np.ascontiguousarray(values).ravel()
    return np.array([whole(f"each of {name}", value, 0, high) for value in values], np.uint32)
