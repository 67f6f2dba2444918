"""Renders deploy/ with the programs that its users would run."""

import json
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from processes import ROOT, program, run

Manifest = dict[str, Any]

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
NAMESPACE = "storage"
VALUES = {file.stem: [file] for file in sorted((CHART / "examples").iterdir())}
VALUES["everything"] = [*VALUES["mtls"], Path(__file__).with_name("everything.yaml")]


def helm_template(values: str | None, changes: Manifest) -> subprocess.CompletedProcess[str]:
    files = [f"--values={file}" for file in (VALUES[values] if values else [])]
    command = [program("helm", "STOWAGE_TEST_HELM"), "template", "stowage", str(CHART), f"--namespace={NAMESPACE}"]
    command += ["--kube-version=1.34.3", *files, "--values=-"]
    return subprocess.run(command, input=json.dumps(changes), capture_output=True, text=True, check=False)


def chart_with(values: str, changes: Manifest) -> list[Manifest]:
    done = helm_template(values, changes)
    assert done.returncode == 0, done.stderr
    return _documents(done.stdout)


@cache
def chart(values: str) -> list[Manifest]:
    return chart_with(values, {})


@cache
def kustomize(directory: Path = DEPLOY / "sidecar-example") -> list[Manifest]:
    return _documents(run([program("kubectl", "STOWAGE_TEST_KUBECTL"), "kustomize", directory], ROOT))


def backup_job(name: str) -> Manifest:
    job: Manifest = yaml.safe_load((DEPLOY / f"backup/{name}.yaml").read_text())
    return job


def static_pod() -> Manifest:
    pod: Manifest = yaml.safe_load((DEPLOY / "kubeadm/stowage.yaml").read_text())
    return pod


def compose_services(file: str = "compose.yaml") -> dict[str, Manifest]:
    command = [program("docker-compose", "STOWAGE_TEST_COMPOSE"), f"--file={file}", "config", "--format=json"]
    services: dict[str, Manifest] = json.loads(run(command, DEPLOY / "compose"))["services"]
    return services


def image_instruction(name: str) -> str:
    """The argument of the Dockerfile's last such instruction."""
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    return [line.split(maxsplit=1)[1] for line in lines if line.startswith(f"{name} ")][-1]


def only(manifests: list[Manifest], kind: str) -> Manifest:
    (found,) = (manifest for manifest in manifests if manifest["kind"] == kind)
    return found


def _documents(text: str) -> list[Manifest]:
    return [document for document in yaml.safe_load_all(text) if document]
