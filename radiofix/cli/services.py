"""What the commands that run until they are stopped share: their log, and several processes as one."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait

from radiofix.cli.main import end_if_interrupted
from radiofix.errors import RadiofixError

Job = Callable[[], None]


def start_logging(label: str = "") -> None:
    """Only a process's first call counts."""
    logging.basicConfig(format=f"%(asctime)s %(levelname)s {label}%(message)s")
    logging.getLogger("radiofix").setLevel(logging.INFO)


def run_together(jobs: Sequence[Job]) -> int:
    """Runs each job in a process, until a signal comes or one of them ends. Returns an exit status.

    When one fails, all stop: a supervisor sees the failure and starts them again, where it would not
    notice a command that runs on with half its workers.
    """
    processes = [multiprocessing.get_context("spawn").Process(target=_run_child, args=[job]) for job in jobs]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the children inherit this, and get SIGTERM in its place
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


def _run_child(job: Job) -> None:
    sys.unraisablehook = end_if_interrupted
    start_logging(f"[{os.getpid()}] ")
    try:
        job()
    except (RadiofixError, OSError) as error:
        sys.exit(f"Error: {error}")
