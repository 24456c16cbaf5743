"""A real Prometheus with the shipped alerts, and a real S3 server, both on loopback."""

import json
import os
import re
import subprocess
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[3]
SHIPPED = ROOT / "packaging/monitoring"
# Nothing else listens in the tests' network namespace.
S3_PORT = 17100
_PROMETHEUS = "127.0.0.1:17090"


@contextmanager
def s3(directory: Path) -> Iterator[None]:
    command = [str(ROOT / "plugins/s3/local-store.sh"), os.environ["WEED"], str(directory), str(S3_PORT)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as store:
        try:
            assert store.stdout and any(b"secret_key" in line for line in store.stdout), "SeaweedFS did not start"
            yield
        finally:
            store.terminate()


@contextmanager
def prometheus(directory: Path, port: int) -> Iterator[None]:
    """Scrape a port. Alerts fire at once, since packaging/monitoring/alerts_test.yaml tests how long they wait."""
    (directory / "alerts.yaml").write_text(re.sub(r"for: \w+", "for: 0s", (SHIPPED / "alerts.yaml").read_text()))
    config = {
        "global": {"scrape_interval": "5s", "scrape_timeout": "5s", "evaluation_interval": "1s"},
        "rule_files": ["alerts.yaml"],
        "scrape_configs": [{"job_name": "kvhost", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    command = [os.environ["PROMETHEUS"], "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=warn"]
    with subprocess.Popen([*command, f"--web.listen-address={_PROMETHEUS}"], cwd=directory) as server:
        try:
            yield
        finally:
            server.terminate()


def query(expression: str) -> list[Any]:
    """Return the series that have a number; none while Prometheus starts."""
    url = f"http://{_PROMETHEUS}/api/v1/query?" + urllib.parse.urlencode({"query": expression})
    try:
        with urllib.request.urlopen(url) as reply:
            return [series for series in json.load(reply)["data"]["result"] if series["value"][1] != "NaN"]
    except OSError:
        return []


def firing() -> set[str]:
    return {series["metric"]["alertname"] for series in query('ALERTS{alertstate="firing"}')}


def panels_without_data() -> list[str]:
    """Return the dashboard's queries that give nothing, with the instances that its picker would offer."""
    dashboard = json.loads((SHIPPED / "dashboard.json").read_text())
    picker = dashboard["templating"]["list"][1]["query"].removeprefix("label_values(").removesuffix(", instance)")
    instances = "|".join(series["metric"]["instance"] for series in query(picker))
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert queries
    return [q for q in queries if not query(q.replace("$instance", instances).replace("$__rate_interval", "1h"))]
