import os

import pytest

from infra.seaweedfs import SeaweedFS
from tests.support import skip_if_unavailable


@pytest.fixture
def s3(monkeypatch):
    """A running S3 server, to which this process and its children are led."""
    with skip_if_unavailable():
        server = SeaweedFS()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    with server:
        yield server
