"""Compiles a function to machine code at its first call, and keeps the code for other processes."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

F = TypeVar("F", bound=Callable[..., Any])

# Other threads, such as a job's heartbeat, run meanwhile. Dividing by zero does as in NumPy.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Returns the function compiled by Numba. It may use only its own file and the `nn` package.

    The code is kept in NUMBA_CACHE_DIR, or beside the source, or in the user's cache folder.
    """
    dispatcher = numba.njit(**_OPTIONS)(function)
    # If none of those can be written, each process compiles for itself.
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


class _Cache(FunctionCache):
    """Numba's cache, which goes stale with `nn` too. Numba looks only at the function's own file,
    though the machine code holds all the functions and constants that it uses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        stamp = (self._impl.locator.get_source_stamp(), _digest_of_nn())
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)


@cache
def _digest_of_nn() -> bytes:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
