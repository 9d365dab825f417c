"""The models by name. Each is imported when asked for, because some bring torch with them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from radiofix.errors import RadiofixError

if TYPE_CHECKING:
    from radiofix.models.estimator import Estimator

DEFAULT_KIND = "auto"
KINDS = {
    "auto": "radiofix.models.radio_map:Auto",
    "knn": "radiofix.models.knn:Knn",
    "cnn-gpr": "radiofix.models.cnn_gpr:CnnGpr",
    "dgpr": "radiofix.models.dgpr:Dgpr",
}


def estimator_type(kind: str) -> type["Estimator"]:
    if kind not in KINDS:
        raise RadiofixError(f"There is no model called {kind!r}. Choose one of: {', '.join(KINDS)}.")
    return resolve_name(KINDS[kind])
