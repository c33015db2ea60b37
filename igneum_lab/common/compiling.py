"""Numba's decorators for loops that allocate nothing."""

from functools import partial
from typing import Any

import numba

# Without allocation Numba need not count references to arrays, which would take most of these loops' time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}

# For a function that Python calls.
compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)

# For one that only compiled code calls: what would unpack Python's arguments for it takes long to compile.
inner: Any = partial(numba.njit, no_cpython_wrapper=True, **_OPTIONS)
