import pytest
from hypothesis import given
from hypothesis import strategies as st

from radiofix.signals.ids import ap_id, device_id, respelt_aps

UUID = "0a1b2c3d-0000-4000-8000-00aa00bb00cc"


@pytest.mark.parametrize(
    ("spelling", "canonical"),
    [
        ("2:0:5E:10:0:1", "02:00:5e:10:00:01"),
        ("1-2-3-4-5-6", "1-2-3-4-5-6"),
        (f"IBEACON:{UUID.upper().replace('-', '')}:01:20", f"iBeacon:{UUID}-1-20"),
        ("Eddy:00112233445566778899AABBCCDDEEFF", "eddy:00112233445566778899-aabbccddeeff"),
        ("Ku\u0308che", "Küche"),
    ],
)
def test_one_radio_has_one_id(spelling, canonical):
    assert ap_id(spelling) == device_id(spelling) == canonical


def test_a_uuid_keeps_its_case_only_as_a_device():
    assert (ap_id(f"{UUID.upper()}:1:2"), device_id(UUID.upper())) == (f"{UUID}:1:2", UUID.upper())


@given(st.text("0aF:-. \u0308", max_size=20))
def test_a_canonical_id_stays_as_it_is(spelling):
    for canonical in (ap_id, device_id):
        assert canonical(canonical(spelling)) == canonical(spelling)


def test_stored_aps_are_respelt_and_stay_distinct():
    stored = ["2:0:0:0:0:1", "2:0:0:0:0:2", "02:00:00:00:00:02", "2:0:0:0:0:01", "hall"]
    assert respelt_aps(stored) == ("02:00:00:00:00:01", *stored[1:])
