import json
import re
import subprocess

import pytest
import yaml

from forwarder.sources.pod_resources.series import HELP, PREFIX
from tests.support.programs import ROOT, find_program

FOLDER = ROOT / "deploy" / "monitoring"


@pytest.mark.real
def test_the_rules_pass_their_promtool_tests():
    command = [find_program("promtool"), "test", "rules", FOLDER / "rules.test.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_rule_has_a_test():
    groups = yaml.safe_load((FOLDER / "rules.yaml").read_text())["groups"]
    names = [rule.get("alert") or rule["record"] for group in groups for rule in group["rules"]]
    tests = (FOLDER / "rules.test.yaml").read_text()
    assert [name for name in names if name not in tests] == []


def test_the_dashboard_and_the_rules_name_only_pod_series_that_exist():
    text = (
        json.dumps(json.loads((FOLDER / "dashboard.json").read_text()))
        + (FOLDER / "rules.yaml").read_text()
    )
    assert set(re.findall(rf"(?<![:\w]){PREFIX}(\w+)", text)) - HELP.keys() == set()


def test_the_manual_lists_every_pod_series():
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert [name for name in HELP if f"`{name}`" not in manual] == []
