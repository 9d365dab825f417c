"""Each alert rule under promtool: it fires on its fault, alone, and a healthy site raises none."""

import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import require

FOLDER = Path(__file__).parents[2] / "infra" / "prometheus"
FILES = [FOLDER / "alerts.yml", FOLDER / "site-alerts.yml"]
RULES = [
    rule for file in FILES for group in yaml.safe_load(file.read_text())["groups"] for rule in group["rules"]
]
PUMPS = 'zone_type_devices{floor="1",zone="ward",type="pump"}'
CHAIRS = '{floor="0",zone="car park",type="wheelchair"}'

# An hour of each series, a value a minute.
HEALTHY = {
    "ready{}": "1x60",
    'dependency_up{dependency="redis"}': "1x60",
    "scans_total{}": "0+6000x60",
    'consumer_lag{partition="0"}': "50x60",
    'latency_seconds_bucket{le="0.05"}': "0+5990x60",
    'latency_seconds_bucket{le="5.0"}': "0+6000x60",
    'latency_seconds_bucket{le="+Inf"}': "0+6000x60",
    'rejects_total{reason="not_json"}': "0+5x60",
    'no_fixes_total{reason="outside"}': "0+300x60",
    'no_fixes_total{reason="duplicate"}': "0+3000x60",
    'notices_total{kind="changed_partition"}': "0 500x59",
    'notices_total{kind="evicted"}': "0x60",
    "model_refused{}": "0x60",
    'aps_ailing{problem="new"}': "0x60",
    "api_connected{}": "1x60",
    "site_broken{}": "0x60",
    'zone_devices{floor="1",zone="ward"}': "9x60",
    PUMPS: "2x60",
    'registered_devices{type="pump",status="missing"}': "0x60",
    'registered_devices{type="pump",status="unheard"}': "5x60",
}
FLAT = {name: "0x60" for name in HEALTHY if "_total" in name or "_bucket" in name}
CASES = [
    (None, {}),
    ("RadiofixNoWorkerReady", {"ready{}": "1x10 0x50"}),
    ("RadiofixNoWorkerReady", {"ready{}": "1x10 stale"}),
    ("RadiofixNoWorkerReady", {"ready{}": "stale"}),
    ("RadiofixDependencyDown", {'dependency_up{dependency="redis"}': "1x10 0x50"}),
    ("RadiofixFixesSlow", {'latency_seconds_bucket{le="0.05"}': "0+5000x60"}),
    ("RadiofixFallingBehind", {'consumer_lag{partition="0"}': "0+1000x60"}),
    ("RadiofixNoScans", FLAT),
    ("RadiofixManyRejects", {'rejects_total{reason="not_json"}': "0+200x60"}),
    ("RadiofixManyScansWithoutFix", {'no_fixes_total{reason="outside"}': "0+2000x60"}),
    ("RadiofixDevicesOnSeveralPartitions", {'notices_total{kind="changed_partition"}': "0+500x60"}),
    ("RadiofixDevicesEvicted", {'notices_total{kind="evicted"}': "0+2000x60"}),
    ("RadiofixModelRefused", {"model_refused{}": "0x10 1x50"}),
    ("RadiofixApAiling", {'ap_ailing{ap="a",name="lobby",problem="silent"}': "1x60"}),
    ("RadiofixNewAps", {'aps_ailing{problem="new"}': "3x60", 'ap_ailing{ap="b",problem="new"}': "1x60"}),
    ("RadiofixApiDisconnected", {"api_connected{}": "1x10 0x50"}),
    ("RadiofixSiteBroken", {"site_broken{}": "0x10 1x50"}),
    ("TooFewPumpsInWard", {PUMPS: "2x10 1x50"}),
    ("TooFewPumpsInWard", {PUMPS: "2x10 stale"}),
    ("WheelchairInCarPark", {f"zone_type_devices{CHAIRS}": "1x60"}),
    ("WheelchairInCarPark", {f"zone_entries_total{CHAIRS}": "_x48 1x10"}),
    ("WheelchairInCarPark", {f"zone_entries_total{CHAIRS}": "1x47 2x10"}),
    (None, {f"zone_entries_total{CHAIRS}": "1x30 2x30"}),
    ("DevicesSilentForADay", {'registered_devices{type="pump",status="missing"}': "0x40 1x20"}),
]


def promtool(*arguments):
    done = subprocess.run([require("promtool"), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("alert", "changes"), CASES, ids=[str(alert) for alert, _ in CASES])
def test_only_the_right_alert_fires(alert, changes, tmp_path):
    series = [
        {"series": "radiofix_" + name.replace("{", '{job="site",'), "values": values}
        for name, values in (HEALTHY | changes).items()
    ]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "50m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": list(map(str, FILES)), "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_devices_that_were_never_heard_raise_an_alert_after_a_day(tmp_path):
    series = {"series": 'radiofix_registered_devices{type="pump",status="unheard"}', "values": "5x400"}
    checks = [
        {
            "expr": 'count(ALERTS{alertname="DevicesNeverHeard",alertstate="firing"})',
            "eval_time": at,
            "exp_samples": found,
        }
        for at, found in (("23h", []), ("25h", [{"labels": "{}", "value": 1}]))
    ]
    test = {"interval": "4m", "input_series": [series], "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": [str(FILES[1])], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_every_rule_has_a_case_and_says_what_to_do():
    assert {rule["alert"] for rule in RULES} == {alert for alert, _ in CASES if alert} | {"DevicesNeverHeard"}
    assert all(rule["annotations"]["action"] for rule in RULES)


def test_the_configuration_is_valid():
    promtool("check", "config", FOLDER / "prometheus.yml")
