"""Stands in for a container engine.

Where the system allows private namespaces, a container has its own read-only root, user and mounts, on a private
network, and its command and files are used unchanged. Elsewhere, or with STOWAGE_TEST_NO_NAMESPACES set, it is a plain
process, and the mount paths, hosts and ports in its command and YAML files are replaced.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

PATIENCE_SECONDS = 30
POD_ADDRESS = "192.0.2.10"
ISTIO_ADDRESS = "127.0.0.6"
HOSTS = ["etcd.example.com", "etcd-events.example.com", "collector.example.com", "etcd-main", "etcd-events"]
HOSTS += ["stowage.storage.svc"]
PORTS = [2379, 2380, 2389, 2479, 2480, 4317, 7379, 7380]

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_NETWORK = f"ip link set lo up; ip address add {POD_ADDRESS}/32 dev lo; ip address add {ISTIO_ADDRESS}/32 dev lo"
_SYSTEM = ["/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib", "/lib64", "/proc", "/dev"]
# An HTTP client for the inside of the network: URL, CA file and request body.
_FETCH = """
import ssl, sys, urllib.request as u
url, ca, body = sys.argv[1:]
tls = [u.HTTPSHandler(context=ssl.create_default_context(cafile=ca))] if ca else []
print(u.build_opener(u.ProxyHandler({}), *tls).open(url, body.encode() or None, 10).read().decode())
"""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Container:
    program: Path
    """What the image holds at `command[0]`."""
    command: list[str]
    mounts: list[Mount]
    user: int
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen[bytes]
    log: Path

    def until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def finish(self, seconds: float = PATIENCE_SECONDS) -> str:
        """The output, once it has exited with status 0."""
        assert self.process.wait(seconds) == 0, self.log.read_text()
        return self.log.read_text()


@cache
def has_namespaces() -> bool:
    if "STOWAGE_TEST_NO_NAMESPACES" in os.environ or not all(map(shutil.which, ["unshare", "nsenter", "pivot_root"])):
        return False
    trial = [*_UNSHARE, "--mount", "sh", "-ec", f"{_NETWORK}; mount --rbind /dev /mnt; unshare --map-user=1 true"]
    return subprocess.run(trial, capture_output=True, check=False).returncode == 0


class Sandbox:
    """One network, and the containers on it. They end with `stack`."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        # Not pytest's directory, in which the path of a socket would be too long.
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="deploy-")))
        self._enter: list[str] = []
        self._replacements: dict[str, str] = {}
        if has_namespaces():
            holder = self._spawn([*_UNSHARE, "sh", "-ec", f"{_NETWORK}; echo ready; exec sleep 3600"], {})
            holder.until(lambda: "ready" in holder.log.read_text())
            self._enter = ["nsenter", f"--target={holder.process.pid}", "--user", "--net", "--preserve-credentials"]
        else:
            self._replacements = {host: "127.0.0.1" for host in [*HOSTS, "0.0.0.0", "[::]", POD_ADDRESS]}
            with ExitStack() as held:
                for port in PORTS:
                    free = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                    self._replacements[str(port)] = str(free)

    def directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._directory))

    def start(self, container: Container) -> Running:
        if has_namespaces():
            command = [*self._enter, "unshare", "--mount", "sh", "-ec", self._isolation(container), "sh"]
            return self._spawn([*command, *container.command], container.environment)
        paths = {mount.target: str(mount.source) for mount in container.mounts}
        for mount in container.mounts:
            for file in [mount.source] if mount.source.is_file() else mount.source.glob("*.yaml"):
                file.write_text(self._replace(file.read_text(), paths))
        arguments = [self._replace(argument, paths) for argument in container.command[1:]]
        environment = {name: self._replace(value, paths) for name, value in container.environment.items()}
        return self._spawn([str(container.program), *arguments], environment)

    def run(self, command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
        """Runs a client on the network, with the host's files."""
        words = [word if isinstance(word, Path) else self._replace(word, {}) for word in command]
        return subprocess.run(
            [*self._enter, *words], capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
        )

    def fetch(self, url: str, ca_file: Path | str = "", body: object = None) -> str | None:
        """The answer, if it is a success."""
        text = "" if body is None else json.dumps(body)
        done = self.run([Path(sys.executable), "-IS", "-c", _FETCH, url, ca_file, text])
        return done.stdout if done.returncode == 0 else None

    def _isolation(self, container: Container) -> str:
        """A script that enters the container's root, and then becomes its arguments."""
        root = self.directory()
        for name in ["etc", "old"]:
            (root / name).mkdir()
        (root / "etc/hosts").write_text("".join(f"{POD_ADDRESS} {host}\n" for host in HOSTS))
        system = [Mount(Path(path), path, writable=True) for path in _SYSTEM if Path(path).exists()]
        steps = [["mount", "--bind", str(root), str(root)]]
        for mount in [*system, Mount(container.program, container.command[0]), *container.mounts]:
            point = root / mount.target.lstrip("/")
            point.parent.mkdir(parents=True, exist_ok=True)
            (point.mkdir if mount.source.is_dir() else point.touch)()
            kind = ["--rbind"] if mount.writable else ["--bind", "--read-only"]
            steps.append(["mount", *kind, str(mount.source), str(point)])
        steps += [["mount", "-o", "remount,bind,ro", str(root)], ["cd", str(root)], ["pivot_root", ".", "old"]]
        become = f'exec /usr/bin/unshare --map-user={container.user} --map-group={container.user} "$@"'
        return "\n".join([*map(shlex.join, steps), become])

    def _replace(self, text: str, paths: dict[str, str]) -> str:
        table = self._replacements | paths
        pattern = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
        return re.sub(rf"(?<![\w.-])({pattern})(?![\w.-])", lambda match: table[match[0]], text) if table else text

    def _spawn(self, command: list[str], environment: dict[str, str]) -> Running:
        directory = self.directory()
        with (directory / "log").open("wb") as log:
            environment = {"PATH": os.environ["PATH"], **environment}
            process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return Running(process, directory / "log")
