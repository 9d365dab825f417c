from signal import SIGKILL, SIGTERM

from radiofix.embedded import children
from tests.support import wait_until


def test_a_child_that_will_not_stop_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(children, "_TIMEOUT_S", 0.05)
    child = children.ChildProcess(["sh", "-c", "trap '' TERM; echo deaf; exec sleep 100"], tmp_path, "log")
    wait_until(child.output)
    child.end(SIGTERM)
    assert child.process.returncode == -SIGKILL
