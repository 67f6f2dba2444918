"""Strategic merge patch, which kubectl sends for the kinds that are compiled into it, and stowage does not serve."""

from typing import Any

from stowage import Object

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class StrategicPatch:
    def __init__(self, patch: Object, open_api: Object) -> None:
        self.patch = patch
        self.schemas: dict[str, Object] = open_api["components"]["schemas"]

    def schema_of(self, kind: str) -> Object | None:
        """None for a custom resource, which takes no such patch in Kubernetes either."""
        found = (it for name, it in self.schemas.items() if name.startswith("io.k8s.") and name.endswith(f".{kind}"))
        return next(found, None)

    def apply(self, current: Object, schema: Object) -> Object:
        # `kubectl apply` marks each list that merges, which is more exact than the schema.
        is_marked = LAST_APPLIED in (self.patch.get("metadata", {}).get("annotations") or {})
        return self._object(current, self.patch, {} if is_marked else schema)

    def _object(self, old: Object, patch: Object, schema: Object) -> Object:
        if patch.get("$patch") == "delete":
            return {}
        schema = schema.get("allOf", [schema])[0]
        schema = self.schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        kept = () if patch.get("$patch") == "replace" else patch.get("$retainKeys", old)
        new = {name: value for name, value in old.items() if name in kept}
        for name, value in patch.items():
            directive, _, listed = name.partition("/")
            before, member = new.get(name), schema.get("properties", {}).get(name, {})
            if directive == "$deleteFromPrimitiveList":
                new[listed] = [item for item in new.get(listed) or [] if item not in value]
            elif directive == "$setElementOrder":
                if listed in new and listed not in patch:
                    new[listed] = self._list(new[listed], [], value, {})
            elif name in ("$patch", "$retainKeys"):
                continue
            elif value is None:
                new.pop(name, None)
            elif isinstance(value, dict):
                new[name] = self._object(before if isinstance(before, dict) else {}, value, member)
            elif isinstance(value, list):
                new[name] = self._list(before or [], value, patch.get(f"$setElementOrder/{name}", []), member)
            else:
                new[name] = value
        return new

    def _list(self, old: list[Any], patch: list[Any], order: list[Any], schema: Object) -> list[Any]:
        if {"$patch": "replace"} in patch or not (order or schema.get("x-kubernetes-list-type") in ("map", "set")):
            return [item for item in patch if not (isinstance(item, dict) and "$patch" in item)]
        keys = order[0] if order and isinstance(order[0], dict) else schema.get("x-kubernetes-list-map-keys", [])
        key = next(iter(keys), None)

        def identity(item: Any) -> Any:
            return item if key is None else item[key]

        new = list(old)
        for item in patch:
            at = next((at for at, other in enumerate(new) if identity(other) == identity(item)), len(new))
            if key is None:
                new[at : at + 1] = [item]
            elif item.get("$patch") == "delete":
                new = [other for other in new if identity(other) != identity(item)]
            else:
                new[at : at + 1] = [self._object(new[at] if at < len(new) else {}, item, schema.get("items", {}))]
        ranks = {identity(item): rank for rank, item in enumerate(order)}
        return sorted(new, key=lambda item: ranks.get(identity(item), len(ranks)))
