"""A service's background tasks, and the signals that end it.

On Python 3.11, `asyncio.wait_for` can swallow a cancellation, and redis-py and aiokafka both use it.
"""

import asyncio
import multiprocessing
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

Job = Coroutine[Any, Any, object]


@asynccontextmanager
async def supervised(*jobs: Job) -> AsyncIterator[Callable[[Job], asyncio.Task[object]]]:
    """Runs the jobs while the block lasts, and yields a way to start more. If one fails, the block does."""
    tasks: list[asyncio.Task[object]] = []
    try:
        async with asyncio.TaskGroup() as group:

            def start(job: Job) -> asyncio.Task[object]:
                tasks.append(group.create_task(job))
                return tasks[-1]

            for job in jobs:
                start(job)
            try:
                yield start
            finally:
                while running := [task for task in tasks if task.cancel()]:
                    await asyncio.wait(running, timeout=1)
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def pause(seconds: float) -> None:
    """A sleep for endless loops, which also raises a cancellation that was swallowed."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
    await asyncio.sleep(seconds)


def on_stop(stop: Callable[[], object]) -> None:
    """Calls `stop` at Ctrl-C, at SIGTERM, and when the command that started this process has died."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)
    if parent := multiprocessing.parent_process():
        loop.add_reader(parent.sentinel, lambda: (loop.remove_reader(parent.sentinel), stop()))


def stop_signal() -> asyncio.Event:
    """An event that `on_stop` sets."""
    stop = asyncio.Event()
    on_stop(stop.set)
    return stop
