"""Several workers as one command."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait


def run_together(jobs: Sequence[Callable[[], None]]) -> int:
    """Runs each job in a process, until a signal comes or one of them ends. Returns an exit status.

    When one fails, all stop: a supervisor sees the failure and starts them again, where it would not
    notice a command that runs on with half its workers.
    """
    processes = [multiprocessing.get_context("spawn").Process(target=job) for job in jobs]
    for process in processes:
        process.start()

    def stop_all(*_: object) -> None:
        for process in processes:
            process.terminate()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop_all)
    wait([process.sentinel for process in processes])
    stop_all()
    for process in processes:
        process.join()
    return int(any(process.exitcode not in (0, -signal.SIGTERM) for process in processes))
