"""A throw-away stowage that serves etcd's API: on its embedded file, or in front of two etcds."""

import http.client
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster import HOST, START_SECONDS, answers_ok, etcd, free_ports, running

SERVER = os.environ.get("STOWAGE_TEST_SERVER", "stowage")


@dataclass(frozen=True)
class Listener:
    url: str
    directory: Path
    etcds: dict[str, str]
    """The URL of each cluster, of which `main` is the default. Empty if the server is embedded."""

    def route(self, to_second: Sequence[str]) -> None:
        """Says that these resources belong in the second cluster, and all others in the default one."""
        document = {
            "apiVersion": "storage.stowage.dev/v1",
            "kind": "StorageConfiguration",
            "clusters": [{"name": name, "etcd": {"servers": [url]}} for name, url in self.etcds.items()],
            "default": {"cluster": "main"},
            "overrides": [{"resource": resource, "cluster": "second"} for resource in to_second],
        }
        (self.directory / "new").write_text(json.dumps(document))
        (self.directory / "new").replace(self.directory / "routes.json")

    def placements(self) -> dict[str, str]:
        """The cluster that holds each resource."""
        listed = json.loads(self._command("placement", "-o", "json"))
        return {placement["resource"]: placement["place"]["cluster"] for placement in listed}

    def move(self, to_second: Sequence[str]) -> None:
        """Changes the routes, moves every resource that has a new one, and deletes the old copies."""
        self.route(to_second)
        deadline = time.monotonic() + START_SECONDS
        while "MovePending" not in self._command("placement", "-o", "json"):
            if time.monotonic() > deadline:
                raise RuntimeError("the server did not reload its routes")
            time.sleep(0.2)
        self._command("move", "--all")
        self._command("move", "--all", "--cleanup")

    def _command(self, *arguments: str) -> str:
        command = [SERVER, *arguments, f"--server=unix:{self.directory}/socket"]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@contextmanager
def listener(to_second: Sequence[str] | None) -> Iterator[Listener]:
    """Embedded and without any configuration, unless `to_second` names resources for a second etcd."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="listener-")))
        etcds = {} if to_second is None else {name: stack.enter_context(etcd()) for name in ["main", "second"]}
        (port,) = free_ports(1)
        started = Listener(f"http://{HOST}:{port}", directory, etcds)
        command = [SERVER, "serve", f"--etcd-listen={HOST}:{port}", f"--listen=unix:{directory}/socket"]
        command.append(f"--data-dir={directory}")
        if to_second is not None:
            started.route(to_second)
            command.append(f"--config={directory}/routes.json")

        def ready() -> bool:
            return answers_ok(lambda: http.client.HTTPConnection(HOST, port, timeout=5), "/health", {})

        stack.enter_context(running(command, directory / "log", ready))
        try:
            yield started
        except Exception as error:
            error.add_note(f"stowage's log ends:\n{(directory / 'log').read_text()[-4000:]}")
            raise
