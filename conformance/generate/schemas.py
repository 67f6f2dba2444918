"""CRDs. A few are not valid, by chance; kube-apiserver is the judge, and those are dropped."""

from copy import deepcopy
from dataclasses import dataclass
from random import Random

from generate import leaves
from generate.leaves import RULES, SCALAR_TYPES, Shape
from generate.values import EMBEDDED, LIST_KEYS, LIST_TYPE, PRESERVE, value
from jsontext import Object

# Each property name, as a rule spells it.
NAMES = {name: name for name in "abcdef"} | {"x-y": "x__dash__y", "namespace": "__namespace__", "p.q": "p__dot__q"}
MAP_TYPE = "x-kubernetes-map-type"


@dataclass
class Version:
    name: str
    root: Shape
    has_status: bool
    replicas: str | None  # The member of `spec` that `scale` writes.


@dataclass
class Kind:
    group: str
    namespaced: bool
    versions: list[Version]
    crd: Object

    @property
    def resource(self) -> str:
        return f"things.{self.group}"


def kind(rng: Random, group: str) -> Kind:
    root, has_status, has_scale = _root(rng), rng.random() < 0.75, rng.random() < 0.6
    versions = [Version("v1", root, has_status, "replicas" if has_scale else None)]
    for name in ["v2", "v1beta1"][: rng.choice([0, 0, 1, 1, 2])]:
        replicas = rng.choice(["replicas", "size", "size", None]) if has_scale else None
        versions.append(Version(name, _varied(rng, root), has_status != (rng.random() < 0.1), replicas))
    stored, namespaced = rng.choice(versions), rng.random() < 0.8
    spec = {
        "group": group,
        "scope": "Namespaced" if namespaced else "Cluster",
        "names": {"plural": "things", "singular": "thing", "kind": "Thing"},
        "versions": [_declaration(version, version is stored) for version in versions],
    }
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return Kind(group, namespaced, versions, crd | {"metadata": {"name": f"things.{group}"}, "spec": spec})


def _declaration(version: Version, stored: bool) -> Object:
    subresources: Object = {"status": {}} if version.has_status else {}
    if version.replicas:
        subresources["scale"] = {
            "specReplicasPath": f".spec.{version.replicas}",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        }
    return {
        "name": version.name,
        "served": True,
        "storage": stored,
        "deprecated": version.name == "v1beta1",
        "schema": {"openAPIV3Schema": version.root.schema()},
        "subresources": subresources,
    }


def _root(rng: Random) -> Shape:
    spec, status = _object(rng, 2, True, rng.randint(3, 6)), _object(rng, 1, True, rng.randint(1, 3))
    for holder, name in [(spec, "replicas"), (spec, "size"), (status, "replicas")]:
        count = holder.properties[name] = Shape({"type": "integer"}, [0, 1, 2, 3, 7], [-1, 2**31, 11])
        count.keywords |= rng.choice([{}, {}, {"default": 1}, {"maximum": 10}])
    status.properties["selector"] = Shape({"type": "string"}, ["a=b", "k in (v)"])
    for holder in (spec, status):
        if rng.random() < 0.15 and "required" not in holder.keywords and "oneOf" not in holder.keywords:
            holder.keywords["default"] = {}
    root = Shape({"type": "object"}, properties={"spec": spec, "status": status})
    if rng.random() < 0.3:
        root.properties["data"] = _shape(rng, 1, True)
    if rng.random() < 0.15:
        root.keywords[PRESERVE] = True
    if rng.random() < 0.2:
        root.keywords["required"] = ["spec"]
    if rng.random() < 0.2:
        sized = "!has(self.spec) || !has(self.spec.size) || self.spec.size != 7"
        rules = [sized, "self.metadata.name.size() > 1 && self.kind == 'Thing'", "has(self.spec) || !has(oldSelf.spec)"]
        root.add_rule(rng, rng.choice(rules))
    return root


def _shape(rng: Random, depth: int, correlated: bool) -> Shape:
    """`correlated`: the node can be matched with its old value, so it may have transition rules."""
    roll = rng.random() * (1 if depth else 0.45)
    if roll < 0.38:
        shape = leaves.scalar(rng, rng.choice(SCALAR_TYPES))
    elif roll < 0.45:
        shape = leaves.untyped(rng)
    elif roll < 0.58:
        shape = _object(rng, depth - 1, correlated, rng.randint(1, 3))
    elif roll < 0.68:
        shape = _map(rng, depth - 1, correlated)
    elif roll < 0.94:
        shape = _list(rng, depth - 1, correlated)
    else:
        shape = Shape({"type": "object", PRESERVE: True, EMBEDDED: rng.random() < 0.7})
        if rng.random() < 0.4:
            shape.properties["spec"] = _object(rng, 0, correlated, 2)
    if rng.random() < 0.15 and (shape.good or RULES not in shape.keywords) and "oneOf" not in shape.keywords:
        shape.keywords["default"] = value(rng, shape)
    if rng.random() < 0.12:
        shape.keywords["nullable"] = True
    if correlated and "type" in shape.keywords and rng.random() < 0.06:
        _add_transition_rule(rng, shape)
    return shape


def _add_transition_rule(rng: Random, shape: Shape) -> None:
    if shape.keywords["type"] == "integer":
        shape.add_rule(rng, "self >= oldSelf")
    elif (shape.items or shape.values) and rng.random() < 0.5:
        shape.add_rule(rng, "self.size() >= oldSelf.size()")
    elif rng.random() < 0.3:
        shape.add_rule(rng, "!oldSelf.hasValue() || self == oldSelf.value()", optionalOldSelf=True)
    else:
        shape.add_rule(rng, "self == oldSelf")


def _object(rng: Random, depth: int, correlated: bool, count: int) -> Shape:
    names = rng.sample(list(NAMES), count)
    shape = Shape({"type": "object"}, properties={name: _shape(rng, depth, correlated) for name in names})
    keywords, first, last = shape.keywords, names[0], names[-1]
    if rng.random() < 0.25:
        keywords["required"] = [first]
    if rng.random() < 0.15:
        keywords[MAP_TYPE] = rng.choice(["atomic", "granular"])
    if rng.random() < 0.1:
        keywords[PRESERVE] = True
    if count > 1 and rng.random() < 0.08:
        either = [{"required": [first]}, {"required": [last]}]
        keywords |= rng.choice([{"anyOf": either}, {"oneOf": either}, {"not": {"required": names}}])
    if all("type" in shape.properties[name].keywords for name in (first, last)) and rng.random() < 0.15:
        rule = rng.choice(["has(self.{0}) || !has(self.{1})", "self.?{0}.hasValue() || !has(self.{1})"])
        place = {"fieldPath": f"['{first}']"} if rng.random() < 0.4 else {}
        shape.add_rule(rng, rule.format(NAMES[first], NAMES[last]), **place)
    return shape


def _map(rng: Random, depth: int, correlated: bool) -> Shape:
    shape = Shape({"type": "object", "maxProperties": 4}, values=_shape(rng, depth, correlated))
    shape.keywords |= rng.choice([{}, {}, {}, {MAP_TYPE: "atomic"}, {"minProperties": 1}])
    if shape.values and "type" in shape.values.keywords and rng.random() < 0.2:
        rules = ["self.all(k, k != 'm') || size(self) < 3", "!('k' in self && 'l' in self)"]
        shape.add_rule(rng, rng.choice([*rules, "!self.exists(k, v, k == 'm' && size(self) == 1)"]))
    return shape


def _list(rng: Random, depth: int, correlated: bool) -> Shape:
    shape = Shape({"type": "array", "maxItems": 5} | ({"minItems": 1} if rng.random() < 0.15 else {}))
    roll, rules = rng.random(), ["size(self) != 4"]
    if roll < 0.45:
        item = shape.items = _object(rng, depth, correlated, rng.randint(1, 3))
        item.keywords.pop(MAP_TYPE, None)
        item.keywords["required"] = [*item.keywords.get("required", []), "name"]
        item.properties["name"] = Shape({"type": "string", "maxLength": 10}, ["a", "b", "c", "é"])
        keys = ["name"]
        if rng.random() < 0.35:
            item.properties["port"] = Shape({"type": "integer", "default": 80}, [80, 443])
            keys.append("port")
        shape.keywords |= {LIST_TYPE: "map", LIST_KEYS: keys}
        rules += ["self.filter(i, i.name < 'c').size() < 2", "self.map(i, i.name) != ['b', 'a']"]
    elif roll < 0.7:
        kind = rng.choice(["string", "integer"])
        shape.items = leaves.scalar(rng, kind) if rng.random() < 0.3 else leaves.plain(kind)
        shape.keywords[LIST_TYPE] = "set"
        rules += ["size(self) < 3 || self.isSorted()", "self.all(i, v, i < 2 || v != self.max())"]
    elif roll < 0.72:
        shape.items = Shape({"type": "object", MAP_TYPE: "atomic"}, properties={"a": leaves.plain("integer")})
        shape.keywords[LIST_TYPE] = "set"
    else:
        shape.items = _shape(rng, depth, False)
        shape.keywords |= rng.choice([{}, {LIST_TYPE: "atomic"}])
    if "type" in shape.items.keywords and rng.random() < 0.2:
        shape.add_rule(rng, rng.choice(rules))
    return shape


def _varied(rng: Random, root: Shape) -> Shape:
    """Another version's schema. What one version stores another may refuse, which brings in ratcheting."""
    root = deepcopy(root)
    pending = [root.properties["spec"], root.properties["status"]]
    while pending:
        shape = pending.pop()
        pending += filter(None, [*shape.properties.values(), shape.items, shape.values])
        if "default" in shape.keywords or not shape.properties:
            continue
        for name, child in list(shape.properties.items()):
            if name in NAMES and child.good and "type" in child.keywords and rng.random() < 0.3:
                shape.properties[name] = leaves.scalar(rng, child.keywords["type"])
        if rng.random() < 0.25:
            shape.properties["added"] = leaves.plain("string")
            shape.properties["added"].keywords |= rng.choice([{}, {"default": "a"}])
    return root
