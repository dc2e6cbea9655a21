"""Decorators that compile functions with Numba."""

from collections.abc import Callable
from typing import Any, cast

import numba

from ndam_lightning.support.directories import get_cache_directory


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with Numba on first use, cache the result on disk, and release the GIL while it runs."""
    return _compile_cached(function)


def non_allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, for a function that allocates nothing, and therefore needs no reference counting.

    Its sums may be reordered, which lets them use vector instructions.
    """
    return _compile_cached(function, _nrt=False, fastmath={"reassoc", "contract", "nsz"})


def _compile_cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    decorator = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    try:
        return cast(Function, decorator(function))
    except RuntimeError:
        # Numba can write neither beside the source file nor under the home directory.
        vars(numba.config)["CACHE_DIR"] = str(get_cache_directory() / "numba")
        return cast(Function, decorator(function))
