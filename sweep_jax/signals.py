"""Defers Ctrl-C and SIGTERM until training has been saved."""

import signal
import threading
from typing import Any, Self


class HeldSignals:
    """A context in which a signal only sets `pending`, until `deliver` or a second Ctrl-C."""

    def __init__(self, hold: bool) -> None:
        self.pending = 0
        self._handlers: dict[int, Any] = {}
        self._hold = hold and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._hold else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        if number := self.pending:
            self.pending = 0
            signal.raise_signal(number)

    def deliver(self, number: int) -> None:
        """Passes a signal to the program's own handler, and returns only if that handler does."""
        self.pending = number
        self.__exit__()
        self.__enter__()

    def _note(self, number: int, _: object) -> None:
        if self.pending and number == signal.SIGINT:
            self.deliver(number)
        else:
            self.pending = number
