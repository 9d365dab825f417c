"""Indoor positions from Wi-Fi and BLE scans. These functions need no servers; see docs/training.md."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from radiofix.errors import RadiofixError

if TYPE_CHECKING:
    from radiofix.models.model import Model
    from radiofix.offline.adapt import adapt
    from radiofix.offline.api import compare, evaluate, load, locate, save, train
    from radiofix.offline.scoring import Evaluation

__all__ = [
    "Evaluation",
    "Model",
    "RadiofixError",
    "adapt",
    "compare",
    "evaluate",
    "load",
    "locate",
    "save",
    "train",
]

_HOMES = {"Model": "models.model", "Evaluation": "offline.scoring", "adapt": "offline.adapt"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the client and the quick commands do not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module 'radiofix' has no attribute {name!r}")
    return resolve_name(f"radiofix.{_HOMES.get(name, 'offline.api')}:{name}")


def __dir__() -> list[str]:
    return __all__
