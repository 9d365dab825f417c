import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radiofix.errors import RadiofixError
from radiofix.ingest.allow import AllowList
from radiofix.ingest.formats import FORMATS, espresense, find3, load_formats, native
from radiofix.signals.wire import Refusal

KEYS = st.sampled_from(["d", "t", "s", "wifi", "rssi", "device", "x"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


def converted(format, body, topic=""):
    return [json.loads(each) for each in format.convert(json.dumps(body).encode(), topic)]


@pytest.mark.parametrize("format", FORMATS, ids=lambda each: each.name)
@given(
    body=JSON.map(lambda value: json.dumps(value).encode()) | st.binary(max_size=30),
    topic=st.text("a/", max_size=5),
)
def test_any_body_is_converted_or_refused(format, body, topic):
    with suppress(Refusal):
        assert all(isinstance(each, bytes) for each in format.convert(body, topic))


@pytest.mark.parametrize(
    "body",
    [b'[{"a": 1}, {"a": 2}]', b'{"a": 1}\r\n\r\n{"a": 2}\r\n', b'\xef\xbb\xbf [\n{"a": 1},\n{\n"a": 2}\n]\n'],
)
def test_batches(body):
    assert list(map(json.loads, native.split(body, ""))) == [{"a": 1}, {"a": 2}]


def test_an_indented_message_is_one_message_even_when_broken():
    assert len(native.split(b'{\n "rssi":\n {"a": -60}\n}', "")) == 1
    assert len(native.split(b'{\n "a": 1,\n "b":\n}', "")) == 1


def test_find3_takes_radios_only():
    sensors = {"wifi": {"a": -60}, "bluetooth": {"b": -70}, "magnetometer": {"x": -41.5}}
    assert converted(find3.DATA, {"d": "p", "f": "family", "t": 0, "s": sensors}) == [
        {"device": "p", "time": None, "rssi": {"a": -60, "b": -70}}
    ]
    with pytest.raises(Refusal, match="no wifi or bluetooth"):
        converted(find3.PASSIVE, {"d": "p", "s": {"temperature": {"freezer": -20}}})


def test_espresense_names_come_from_the_topic():
    body = {"mac": "c3000012ab34", "id": "other", "rssi@1m": -65, "rssi": -71.25, "distance": 1.9, "int": 300}
    assert converted(espresense.DEVICES, body, "espresense/devices/iBeacon:e5ca-1-2/hall") == [
        {"receiver": "hall", "rssi": {"iBeacon:e5ca-1-2": -71.25}}
    ]


def test_allow_list_as_people_write_it(tmp_path):
    path = tmp_path / "allow.csv"
    path.write_bytes(
        b'\xef\xbb\xbfAA-BB-CC-DD-EE-FF;pump\r\n\r\n# beds\r\n "tag 7" # east\r\nAC-23-3F*\r\niBeacon:E5*\r\n'
    )
    devices = ["aa:bb:cc:dd:ee:ff", "tag 7", "ac:23:3f:00:00:01", "iBeacon:e5ca", "pump", "beds", ""]
    assert AllowList(path).admits(devices).tolist() == [True] * 4 + [False] * 3
    path.write_text("# nobody\n")
    with pytest.raises(RadiofixError, match="names no device"):
        AllowList(path)


def test_a_site_files_names_are_an_allow_list(small_site):
    assert AllowList(small_site).admits(["phone-1", "phone-2"]).tolist() == [True, False]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes it look as if a package with this entry point were installed."""

    def install(target):
        (info := tmp_path / "plug-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[radiofix.formats]\nplug = {target}\n")
        monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/plugin")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_another_package_adds_a_format(install):
    install("radiofix_example.gateway:FORMAT")
    assert converted(load_formats()["example"], {"gateway": "hall", "seen": [["tag-9", -70]]}) == [
        {"receiver": "hall", "rssi": {"tag-9": -70}}
    ]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent_module:FORMAT", "No module named"),
        ("json:loads", "not a Format"),
        ("radiofix.ingest.formats.native:SCANS", "another format has its name"),
    ],
)
def test_a_broken_plug_in_is_named(install, target, cause):
    install(target)
    with pytest.raises(RadiofixError, match=f"plug-in {target} .*{cause}"):
        load_formats()
