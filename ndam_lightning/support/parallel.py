"""Thread pools that are sized to the cores available to this process."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

lazy from joblib import cpu_count


def get_core_count() -> int:
    """Return `OMP_NUM_THREADS` if it is set, or else the number of cores that affinity and container limits allow."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    # torchrun sets 1 by default. Rank 0 prepares the data and translates while the other ranks are idle.
    is_torchrun_default = requested == "1" and "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") == "0"
    if requested.isdigit() and int(requested) and not is_torchrun_default:
        return int(requested)
    return int(cpu_count())


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, using a thread per core. This speeds up functions that release the GIL."""
    thread_count = get_core_count()
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=thread_count)
