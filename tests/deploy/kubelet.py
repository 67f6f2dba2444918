"""Does for a rendered workload what the kubelet would: fills its volumes, starts its containers and probes them."""

import json

from processes import server
from rendering import Manifest, image_instruction, only
from sandbox import POD_ADDRESS, Container, Mount, Running, Sandbox

Files = dict[str, str]


class Pod:
    def __init__(self, sandbox: Sandbox, manifests: list[Manifest], provided: dict[str, Files]) -> None:
        """`provided` holds the Secrets and ConfigMaps that are the user's to make."""
        self._sandbox = sandbox
        self.spec: Manifest = only(manifests, "Deployment")["spec"]["template"]["spec"]
        containers = [*self.spec.get("initContainers", []), *self.spec["containers"]]
        (self.stowage,) = (container for container in containers if container["name"] == "stowage")
        sources = provided | {it["metadata"]["name"]: it["data"] for it in manifests if it["kind"] == "ConfigMap"}
        self.volumes = {volume["name"]: sandbox.directory() for volume in self.spec["volumes"]}
        for volume in self.spec["volumes"]:
            if name := volume.get("configMap", {}).get("name") or volume.get("secret", {}).get("secretName"):
                directory = self.volumes[volume["name"]]
                (directory / "..data").mkdir()
                for key, text in sources[name].items():
                    (directory / "..data" / key).write_text(text)
                    (directory / key).symlink_to(f"..data/{key}")

    def run(self, container: Manifest, arguments: list[str]) -> Running:
        """Starts the image's entry point with the mounts, user and environment of `container`."""
        mounts = [
            Mount(self.volumes[mount["name"]], mount["mountPath"], writable=not mount.get("readOnly"))
            for mount in container["volumeMounts"]
        ]
        user = (self.spec.get("securityContext", {}) | container["securityContext"])["runAsUser"]
        environment = {variable["name"]: variable["value"] for variable in container.get("env", [])}
        command = [*json.loads(image_instruction("ENTRYPOINT")), *arguments]
        return self._sandbox.start(Container(server(), command, mounts, user, environment))

    def start(self) -> Running:
        """Returns once every probe has passed."""
        assert "command" not in self.stowage
        running = self.run(self.stowage, self.stowage["args"])
        running.until(lambda: self.passes("startupProbe"))
        running.until(lambda: self.passes("readinessProbe"))
        assert self.passes("livenessProbe")
        return running

    def passes(self, probe: str) -> bool:
        request = self.stowage[probe]["httpGet"]
        return self._sandbox.fetch(f"http://{POD_ADDRESS}:{self.port(request['port'])}{request['path']}") is not None

    def port(self, reference: str | int) -> int:
        (found,) = (it for it in self.stowage["ports"] if reference in (it["name"], it["containerPort"]))
        return int(found["containerPort"])
