"""Settings for Redis, right and wrong."""

import traceback

import pytest

from infra.services import Redis, free_port
from radiofix.errors import RadiofixError, UnavailableError
from radiofix.settings import Settings
from radiofix.store.connection import open_redis, redis_address
from tests.support import skip_if_unavailable

SECRET = "hunter2"


def test_a_redis_that_is_down():
    address = f"127.0.0.1:{free_port()}"
    with (
        pytest.raises(UnavailableError, match=f"Cannot reach Redis at {address}"),
        open_redis(Settings(redis=f"redis://{address}")),
    ):
        pass


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"redis+sentinel://:{SECRET}@127.0.0.1", "/NAME"),
        (f"redis+cluster://:{SECRET}@127.0.0.1", "PREFIX='{radiofix}'"),
        (f"redis://:{SECRET}@127.0.0.1,127.0.0.2", "redis.cluster://"),
        (f"redis://:{SECRET}/x@127.0.0.1:6379", "%2F"),
        (f"redis://me:12#{SECRET}@127.0.0.1", "%23"),
        (f"{SECRET}@127.0.0.1:6379", "must be redis://"),
    ],
)
def test_a_wrong_redis_url_is_refused_without_its_password(url, cause):
    with pytest.raises(RadiofixError, match=cause) as refusal:
        redis_address(Settings(redis=url))
    assert SECRET not in "".join(traceback.format_exception(refusal.value)) + repr(Settings(redis=url))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--cluster-enabled", "yes", "--cluster-port", free_port), "hash tag"),
        (("--replicaof", "127.0.0.1", free_port), "replica"),
        (("--requirepass", SECRET), "refused the login"),
    ],
)
def test_a_redis_that_will_not_do_is_refused_by_name(options, cause):
    with (
        skip_if_unavailable(),
        Redis(*(str(each() if callable(each) else each) for each in options)) as server,
    ):
        with (
            pytest.raises(RadiofixError, match=cause) as refusal,
            open_redis(Settings(redis=server.url), writing=True),
        ):
            pass
        assert not isinstance(refusal.value, UnavailableError)
