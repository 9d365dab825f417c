"""The models by name: ours, and other packages' from the entry point group `radiofix.models`."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from radiofix.errors import RadiofixError

if TYPE_CHECKING:
    from radiofix.models.estimator import Estimator

DEFAULT_KIND = "auto"
KINDS = {
    "auto": "radiofix.models.fusion:Fusion",
    "radio-map": "radiofix.models.radio_map:RadioMap",
    "knn": "radiofix.models.knn:Knn",
    "cnn-gpr": "radiofix.models.cnn_gpr:CnnGpr",
    "dgpr": "radiofix.models.dgpr:Dgpr",
}


def installed_kinds() -> dict[str, str]:
    """Where each kind's class is, ours first. No package can take one of our names."""
    return KINDS | {each.name: each.value for each in entry_points(group="radiofix.models")} | KINDS


def estimator_type(kind: "str | type[Estimator]") -> "type[Estimator]":
    if not isinstance(kind, str):
        return kind
    if not (where := KINDS.get(kind) or installed_kinds().get(kind)):
        raise RadiofixError(
            f"There is no model called {kind!r}. Install the package that has it, or choose one of: "
            f"{', '.join(installed_kinds())}."
        )
    try:
        found = resolve_name(where)
        _ = found.options_type, found.fit, found.estimate, found.learned, found.restore
    except Exception as error:  # another package's import may raise anything
        raise RadiofixError(f"The {kind} model ({where}) is broken: {error!r}. Install it again.") from error
    return found


def kind_name(kind: "str | type[Estimator]") -> str:
    """A class goes by the name that it is installed under, or else by its own."""
    if isinstance(kind, str):
        return kind
    paths = {where: name for name, where in installed_kinds().items()}
    own = (name for where, name in paths.items() if where.endswith(f":{kind.__name__}"))
    return next((name for name in own if estimator_type(name) is kind), kind.__name__)
