"""Signal handling: orderly exit on SIGTERM, and deferral of stop signals until a checkpoint is written."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

TERMINATED = 128 + signal.SIGTERM
INTERRUPTED = 128 + signal.SIGINT


def get_handlers(signal_numbers: Iterable[int]) -> dict[int, Any]:
    """Return the current handler of each signal, for `set_handlers`."""
    return {number: signal.getsignal(number) for number in signal_numbers}


def set_handlers(handlers: Mapping[int, Any]) -> None:
    """Install `handlers`. Only the main thread may do so; in any other thread this does nothing."""
    if threading.current_thread() is threading.main_thread():
        for number, handler in handlers.items():
            # None stands for a handler that was not installed from Python, and cannot be reinstalled.
            if handler is not None:
                signal.signal(number, handler)


@contextmanager
def override_handlers(handlers: Mapping[int, Any]) -> Iterator[None]:
    """Install `handlers` for the duration of the block."""
    previous_handlers = get_handlers(handlers)
    set_handlers(handlers)
    try:
        yield
    finally:
        set_handlers(previous_handlers)


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM, so that staging files are removed and the W&B run is closed.

    An existing handler stays installed: submitit's ignores SIGTERM in order to requeue the job on SIGUSR2.
    """
    is_unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with override_handlers({signal.SIGTERM: _exit_once} if is_unhandled else {}):
        yield


def _exit_once(*_: Any) -> None:
    # A rank gets SIGTERM from both the scheduler and its launcher; the second must not abort the cleanup.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(TERMINATED)


class DeferredSignals:
    """Queues SIGTERM, SIGINT and the requeue signals, and later delivers them to the handlers current at creation."""

    def __init__(self) -> None:
        candidates = get_handlers([signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2])
        self._handlers = {
            number: handler
            for number, handler in candidates.items()
            if callable(handler) or (number == signal.SIGTERM and handler == signal.SIG_DFL)
        }
        self._pending: set[int] = set()

    def start(self) -> None:
        """Begin to queue signals."""
        set_handlers(dict.fromkeys(self._handlers, self._enqueue))

    def stop(self) -> None:
        """Reinstall the original handlers. Queued signals stay queued."""
        set_handlers(self._handlers)

    def get_pending(self) -> int:
        """Return the highest queued signal number, or 0 if there is none."""
        return max(self._pending, default=0)

    def deliver(self, signal_number: int) -> None:
        """Dequeue a signal and call its original handler. Raise `SystemExit` if it has none."""
        self._pending.discard(signal_number)
        handler = self._handlers.get(signal_number)
        if not callable(handler):
            raise SystemExit(128 + signal_number)
        handler(signal_number, None)

    def _enqueue(self, signal_number: int, _: Any) -> None:
        if signal_number == signal.SIGINT and signal_number in self._pending:
            # A second Ctrl-C does not wait for the checkpoint.
            raise SystemExit(INTERRUPTED)
        self._pending.add(signal_number)
