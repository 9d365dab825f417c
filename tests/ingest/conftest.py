import pytest

from infra.mosquitto import Mosquitto
from tests.support import skip_if_unavailable


@pytest.fixture
def mosquitto():
    with skip_if_unavailable(), Mosquitto() as broker:
        yield broker
