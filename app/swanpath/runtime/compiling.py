"""Compiles a function to machine code at its first call, and keeps the code for other processes."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Other threads, such as a job's heartbeat, run meanwhile. Dividing by zero does as in NumPy.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Numba keeps it in NUMBA_CACHE_DIR, or beside the source, or in the user's cache folder.

    It notices a change to the function's own file only, and not to what that imports.
    """
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        # None of those can be written, so each process compiles for itself.
        return cast(F, numba.njit(**_OPTIONS)(function))
