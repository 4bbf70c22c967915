"""When a curve fit must end its search for starting values."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    deadline = math.inf
    stop = ""  # "time" or "interrupt", once it has cut some work short

    def is_up(self) -> bool:
        """Returns whether the work must stop, and notes it if the deadline is why."""
        if not self.stop and time.perf_counter() > self.deadline:
            self.stop = "time"
        return bool(self.stop)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C ends the block as the deadline would, and keeps what it has found."""
        try:
            yield
        except KeyboardInterrupt:
            self.stop = "interrupt"
