"""Running an event loop of our own from a caller that has one already, as a notebook does."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def outside_any_loop(work: Callable[[], T]) -> T:
    """Call it here, or in a thread if this one runs a loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass  # Not called in here, where its own errors would be chained to this one.
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work).result()
    return work()
