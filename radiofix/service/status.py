"""Whether a service can do its job, and retrying while it cannot. Each outage is logged once."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.errors import KafkaError

from radiofix.errors import UnavailableError
from radiofix.service.tasks import pause

log = logging.getLogger(__name__)

DEPENDENCIES = ("kafka", "redis")
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.05, 1.0

Result = TypeVar("Result")


class Status:
    def __init__(self) -> None:
        # What is wrong with each dependency, by the task that found it: reading may work while sending fails.
        self._troubles: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.working = False  # in the group, with the state of its partitions loaded

    def is_up(self, dependency: str) -> bool:
        return not self._troubles[dependency]

    def obstacles(self) -> list[str]:
        """Why the worker is not ready. Empty when it is."""
        troubles = [trouble for found in self._troubles.values() for trouble in found.values()]
        return troubles or ([] if self.working else ["Joining the consumer group."])

    def down(self, dependency: str, task: str, trouble: str) -> None:
        if self.is_up(dependency):
            log.warning("Waiting for %s. %s", dependency.title(), trouble)
        self._troubles[dependency][task] = trouble

    def up(self, dependency: str, task: str) -> None:
        if self._troubles[dependency].pop(task, None) and self.is_up(dependency):
            log.info("%s is back.", dependency.title())

    async def retry(self, dependency: str, task: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Repeats `attempt` until the dependency lets it through."""
        wait_s = _FIRST_WAIT_S
        while True:
            try:
                result = await attempt()
            except (KafkaError, UnavailableError) as error:
                context = f"{task.capitalize()} fails: " if isinstance(error, KafkaError) else ""
                self.down(dependency, task, f"{context}{error}")
                await pause(wait_s)
                wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
            else:
                self.up(dependency, task)
                return result
