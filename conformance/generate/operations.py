"""The life of one object. Each step builds on the answers so far, so that most succeed."""

from collections.abc import Iterator
from random import Random

from generate import values
from generate.schemas import Kind
from jsontext import Json, Object

APPLIERS = ["alice", "bob", "carol"]
# Few, because past ten entries the oldest are merged, and age depends on the clock.
UPDATERS = ["editor", "editor", "alice"]
SERVER_OWNED = {"uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "managedFields", "generation"}
OWNERS = [{"apiVersion": "v1", "kind": "Owner", "name": name, "uid": f"uid-{name}"} for name in "ab"]
METADATA: dict[str, list[Json]] = {
    "labels": [{"a": "1"}, {"a": "2", "b": "1"}, {"example.com/c": ""}, {}],
    "annotations": [{"a": "one"}, {"a": "two", "b": "é"}, {}],
    "finalizers": [["example.com/a"], ["example.com/b", "example.com/a"], ["example.com/b"], ["plain"], []],
    "ownerReferences": [OWNERS[:1], OWNERS, [OWNERS[1] | {"controller": True}]],
}
BROKEN_METADATA: list[Object] = [
    {"labels": {"a": "no spaces"}},
    {"labels": {"a": 1}},
    {"labels": None},
    {"annotations": {"a/b/c": ""}},
    {"finalizers": ["orphan", "foregroundDeletion"]},
    {"ownerReferences": [OWNERS[0] | {"kind": ""}]},
    {"unknown": 1},
    {"generation": 9},
]


class Life:
    def __init__(self, rng: Random, kind: Kind) -> None:
        self._rng = rng
        self._kind = kind
        self._version = rng.choice(kind.versions)
        self._stored: Object | None = None
        self._stored_at = 0  # The step whose answer that is.
        self._applied: dict[tuple[str, str], Object] = {}
        self.steps: list[Object] = []

    def play(self, writes: int) -> Iterator[Object]:
        """Yields steps. The caller sets each one's `expect` before it asks for the next."""
        for _ in range(writes):
            if self._rng.random() < 0.3:
                self._version = self._rng.choice(self._kind.versions)
            rpc, request = self._write()
            yield self._step(rpc, request)
            answer = self.steps[-1]["expect"]
            if "error" in answer or request["options"].get("dry_run"):
                continue
            if answer.get("deleted"):
                self._stored = None
                continue
            if request.get("subresource") == "scale":
                yield self._step("Get", {})
            self._stored, self._stored_at = self.steps[-1]["expect"].get("object"), len(self.steps)
        self._version = self._rng.choice(self._kind.versions)
        yield self._step("Get", {"subresource": "scale"} if self._version.replicas and self._chance(0.3) else {})

    def _step(self, rpc: str, request: Object) -> Object:
        target = {"resource": self._kind.resource, "version": self._version.name} | self._identity()
        if rpc == "Create":
            del target["name"]
        self.steps.append({"rpc": rpc, "request": target | request})
        return self.steps[-1]

    def _write(self) -> tuple[str, Object]:
        roll = self._rng.random()
        if self._stored is None and roll < 0.97:
            return self._create() if roll < 0.55 else ("GuaranteedUpdate", self._apply(""))
        if roll < 0.01:
            return self._create()
        if roll < 0.06:
            return "Delete", self._delete()
        if roll < 0.18 and self._version.replicas:
            return "GuaranteedUpdate", self._scale() | {"subresource": "scale"}
        subresource = "status" if self._version.has_status and self._chance(0.22) else ""
        request = self._apply(subresource) if self._chance(0.5) else self._update(subresource)
        return "GuaranteedUpdate", request | ({"subresource": subresource} if subresource else {})

    def _create(self) -> tuple[str, Object]:
        document = self._document(self._spoiled(self._fresh("")))
        return "Create", {"object": document, "options": self._options(self._rng.choice(UPDATERS))}

    def _update(self, subresource: str) -> Object:
        old = self._content()
        new = old
        for _ in range(self._rng.choice([0, 1, 1, 1, 1, 2, 2, 3])):
            new = self._edited(new, subresource)
        new, roll = self._spoiled(new), self._rng.random()
        request: Object = {"options": self._options(self._rng.choice(UPDATERS))}
        if roll < 0.35:
            document = self._document(new)
            document["metadata"]["resourceVersion"] = self._resource_version()
            if self._chance(0.03):
                document["metadata"]["managedFields"] = self._rng.choice([[], [{}]])
            return request | {"replace": document}
        if roll < 0.7:
            return request | {"merge_patch": values.merge_patch(old, new)}
        return request | {"json_patch": list(values.json_patch(old, new))}

    def _apply(self, subresource: str) -> Object:
        manager, roll = self._rng.choice(APPLIERS), self._rng.random()
        last = self._applied.get((manager, subresource))
        if last and roll < 0.6:
            content = last if roll < 0.08 else self._edited(last, subresource)
        elif self._stored and roll < 0.8:
            content = {name: values.part(self._rng, member) for name, member in self._content().items()}
        else:
            content = self._fresh(subresource)
        self._applied[manager, subresource] = content
        request = {"apply": self._document(self._spoiled(content)), "options": self._options(manager)}
        return request | ({"force": True} if self._chance(0.7) else {})

    def _scale(self) -> Object:
        replicas, roll = self._rng.choice([0, 1, 2, 3, 4, 5, 6, 7, 11, -1]), self._rng.random()
        scale: Object = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": self._identity()}
        scale["spec"] = {"replicas": replicas}
        request: Object = {"options": self._options(self._rng.choice(["scaler", "editor"]))}
        if roll < 0.2:
            scale["metadata"]["resourceVersion"] = self._resource_version()
        if roll < 0.4:
            return request | {"replace": scale}
        if roll < 0.7:
            return request | {"merge_patch": {"spec": scale["spec"]}}
        # No apply: kube-apiserver cannot apply a Scale to a custom resource. See docs/reference/differences.md.
        return request | {"json_patch": [{"op": "add", "path": "/spec/replicas", "value": replicas}]}

    def _delete(self) -> Object:
        options: Object = {"dry_run": True} if self._chance(0.1) else {}
        if self._chance(0.5):
            options["propagation"] = "PROPAGATION_" + self._rng.choice(["BACKGROUND", "FOREGROUND", "ORPHAN"])
        if self._chance(0.2):
            options["preconditions"] = {"resource_version": self._resource_version()}
        return {"options": options}

    def _fresh(self, subresource: str) -> Object:
        content: Object = {}
        for name, shape in self._version.root.properties.items():
            if self._chance(0.95 if name == (subresource or "spec") else 0.3):
                content[name] = values.value(self._rng, shape)
        metadata = {name: self._rng.choice(choices) for name, choices in METADATA.items() if self._chance(0.2)}
        return content | {"metadata": metadata}

    def _edited(self, content: Object, subresource: str) -> Object:
        metadata, shapes = dict(content.get("metadata", {})), self._version.root.properties
        if self._stored and "deletionTimestamp" in self._stored["metadata"] and self._chance(0.4):
            return content | {"metadata": metadata | {"finalizers": metadata.get("finalizers", [])[1:]}}
        if self._chance(0.15):
            name = self._rng.choice(list(METADATA))
            if metadata.pop(name, None) is None or self._chance(0.6):
                metadata[name] = self._rng.choice(METADATA[name])
            return content | {"metadata": metadata}
        name = self._rng.choice(list(shapes)) if self._chance(0.25) else subresource or "spec"
        return content | {name: values.edited(self._rng, shapes[name], content.get(name))}

    def _spoiled(self, content: Object) -> Object:
        roll, shapes = self._rng.random(), self._version.root.properties
        if roll < 0.015:
            return content | {"metadata": content.get("metadata", {}) | self._rng.choice(BROKEN_METADATA)}
        if roll < 0.025:
            return content | {"unknown": {"a": 1}}
        if roll < 0.17 and (names := [name for name in shapes if name in content]):
            name = self._rng.choice(names)
            return content | {name: values.broken(self._rng, shapes[name], content[name])}
        return content

    def _content(self) -> Object:
        """What a client could have written of the stored object."""
        stored = self._stored or {"metadata": {}}
        metadata = {name: member for name, member in stored["metadata"].items() if name not in SERVER_OWNED}
        return {k: v for k, v in stored.items() if k not in ("apiVersion", "kind")} | {"metadata": metadata}

    def _document(self, content: Object) -> Object:
        header = {"apiVersion": f"{self._kind.group}/{self._version.name}", "kind": "Thing"}
        return header | content | {"metadata": content.get("metadata", {}) | self._identity()}

    def _identity(self) -> Object:
        return {"namespace": "${case}", "name": "it"} if self._kind.namespaced else {"name": "${case}"}

    def _resource_version(self) -> str:
        return f"${{{self._stored_at}.rv}}" if self._stored and self._chance(0.96) else "1"

    def _options(self, manager: str) -> Object:
        options: Object = {"field_manager": manager}
        if self._chance(0.3):
            options["field_validation"] = self._rng.choice(["FIELD_VALIDATION_STRICT", "FIELD_VALIDATION_IGNORE"])
        return options | ({"dry_run": True} if self._chance(0.05) else {})

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability
