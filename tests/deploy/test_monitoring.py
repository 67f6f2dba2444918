"""The alert rules and the dashboard, against promtool and against what the binary exports."""

import json
import re
import urllib.request
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from processes import ROOT, Command, free_port, program, run, running, server
from rendering import DEPLOY

MONITORING = DEPLOY / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANELS = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
VARIABLES = [variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
ADDED_BY_PROMETHEUS = {"job", "instance", "namespace"}


def promtool(*arguments: str | Path) -> None:
    run([program("promtool", "STOWAGE_TEST_PROMTOOL"), *arguments], MONITORING)


@pytest.fixture(scope="module")
def exported(tmp_path_factory: pytest.TempPathFactory, pki: Path) -> dict[str, set[str]]:
    """Each series' name and labels, after a write and during a watch."""
    directory = tmp_path_factory.mktemp("metrics")
    port = free_port()
    serve: Command = [server(), "serve", "--listen=unix:s", f"--admin-listen=127.0.0.1:{port}"]
    tls = [f"--tls-cert-file={pki}/server.crt", f"--tls-private-key-file={pki}/server.key"]
    serve = [*serve, "--listen=127.0.0.1:0", *tls]
    (directory / "a.json").write_text(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))
    with running(serve, directory, "unix:s"):
        run([server(), "apply", "--server=unix:s", "-f", "a.json"], directory)
        with running([server(), "watch", "--server=unix:s", "configmaps"], directory, "ADDED"):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    series: dict[str, set[str]] = defaultdict(set)
    for name, labels in re.findall(r"^(\w+)(\{.*\})? ", text, re.MULTILINE):
        series[name] |= set(re.findall(r'(\w+)="', labels))
    return dict(series)


def test_each_alert_fires_when_it_should_and_only_then() -> None:
    promtool("check", "rules", "alerts.yaml")
    promtool("test", "rules", "alerts.test.yaml")
    tests = yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]
    tried = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert tried == {(rule["alert"], fires) for rule in RULES for fires in [True, False]}


def test_each_query_of_the_dashboard_parses(tmp_path: Path) -> None:
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "5m")} for n, query in enumerate(PANELS)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_each_metric_and_label_in_a_query_is_exported(exported: dict[str, set[str]]) -> None:
    for query in [*(rule["expr"] for rule in RULES), *PANELS, *VARIABLES]:
        selectors = re.findall(r"\b((?:stowage|process)_\w+)(\{.*?\})?", query)
        assert selectors, query
        for name, matchers in selectors:
            assert name in exported, f"{name} in {query}"
            labels = re.findall(r"(\w+)[=!]", matchers) + re.findall(
                r"\w+", " ".join(re.findall(r"by (\(.*?\))", query))
            )
            assert set(labels) <= exported[name] | ADDED_BY_PROMETHEUS, f"{name} in {query}"


def test_the_guide_lists_each_alert() -> None:
    listed = re.findall(r"`(Stowage\w+)`", (ROOT / "docs/reference/metrics.md").read_text())
    assert set(listed) == {rule["alert"] for rule in RULES}
