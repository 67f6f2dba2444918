"""Values of a shape: new ones, small edits of them, and small faults in them."""

from collections.abc import Iterator
from copy import deepcopy
from random import Random

import jsontext
from generate.leaves import ANYTHING, Shape
from jsontext import Json, Object

MAP_KEYS = ["k", "l", "m", "a.b/c", "x~y"]
# Properties that an object gets after its combinators were chosen.
ADDED = {"name", "port", "replicas", "size", "selector", "added"}
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
EMBEDDED = "x-kubernetes-embedded-resource"
PRESERVE = "x-kubernetes-preserve-unknown-fields"
EMBEDDED_METADATA: list[Json] = [{"name": "a"}, {"name": "b", "labels": {"k": "v"}}, {"finalizers": ["a.io/b"]}, {}]
BROKEN_METADATA: list[Json] = [{"name": "a/b"}, {"labels": {"k": 1}}, {"labels": {"-": "v"}}, {"other": 1}, "a"]


def value(rng: Random, shape: Shape) -> Json:
    """Nearly always valid: rules and combinators on a container are left to chance."""
    keywords = shape.keywords
    if keywords.get("nullable") and rng.random() < 0.15:
        return None
    if shape.good:
        return deepcopy(rng.choice(shape.good))
    if shape.items:
        count = rng.randint(keywords.get("minItems", 0), 3)
        return _distinct(shape, [value(rng, shape.items) for _ in range(count)])
    if shape.values:
        keys = rng.sample(MAP_KEYS, rng.randint(keywords.get("minProperties", 0), 3))
        return {key: value(rng, shape.values) for key in keys}
    required = keywords.get("required", [])
    made = {name: value(rng, s) for name, s in shape.properties.items() if name in required or rng.random() < 0.6}
    if made and ("oneOf" in keywords or "not" in keywords) and rng.random() < 0.9:
        first, *_, last = (name for name in shape.properties if name not in ADDED)
        made.pop(last, None)
        made[first] = value(rng, shape.properties[first])
    if keywords.get(PRESERVE):
        made |= {key: deepcopy(rng.choice(ANYTHING)) for key in rng.sample(MAP_KEYS, rng.randint(0, 2))}
    if keywords.get(EMBEDDED):
        made |= {"apiVersion": "example.com/v1", "kind": rng.choice(["Part", "Piece"])}
        if rng.random() < 0.7:
            made["metadata"] = deepcopy(rng.choice(EMBEDDED_METADATA))
    return made


def edited(rng: Random, shape: Shape, old: Json) -> Json:
    """`old` with one change somewhere below it. It is not altered."""
    if shape.good or not old or rng.random() < 0.1:
        return value(rng, shape)
    if shape.items and isinstance(old, list):
        items, at, roll = list(old), rng.randrange(len(old)), rng.random()
        if roll < 0.35:
            items[at] = edited(rng, shape.items, items[at])
        elif roll < 0.65:
            items.insert(rng.randint(0, len(items)), value(rng, shape.items))
        elif roll < 0.85:
            del items[at]
        else:
            rng.shuffle(items)
        return _distinct(shape, items)
    children = dict.fromkeys(MAP_KEYS, shape.values) if shape.values else shape.properties
    if not children or not isinstance(old, dict):
        return value(rng, shape)
    name = rng.choice(list(children))
    if name in old and name not in shape.keywords.get("required", []) and rng.random() < 0.25:
        return {key: member for key, member in old.items() if key != name}
    return old | {name: edited(rng, children[name], old.get(name))}


def part(rng: Random, whole: Json) -> Json:
    """Some members of an object, as a manager that shares it would apply."""
    if not isinstance(whole, dict):
        return whole
    return {k: part(rng, v) if rng.random() < 0.3 else v for k, v in whole.items() if rng.random() < 0.7}


def broken(rng: Random, shape: Shape, sound: Json) -> Json:
    """`sound` with one likely fault."""
    holder = [deepcopy(sound)]
    parent, key, shape = rng.choice(list(_places(holder, 0, shape)))
    found, roll = parent[key], rng.random()
    if shape.bad and roll < 0.7:
        parent[key] = rng.choice(shape.bad)
    elif isinstance(found, dict) and shape.keywords.get(EMBEDDED) and roll < 0.7:
        found |= rng.choice(
            [{"kind": ""}, {"apiVersion": "a/b/c"}, {"kind": 1}, {"metadata": rng.choice(BROKEN_METADATA)}]
        )
    elif isinstance(found, dict) and roll < 0.5:
        found["unknown"] = rng.choice([1, None, {"a": 1}])
    elif isinstance(found, dict) and found and roll < 0.75:
        del found[rng.choice(list(found))]
    elif isinstance(found, list) and found and roll < 0.7:
        found += [rng.choice(found)] * rng.choice([1, 1, 5])
    else:
        parent[key] = None if rng.random() < 0.5 else rng.choice(ANYTHING)
    return holder[0]


def merge_patch(old: Json, new: Json) -> Json:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = {k: merge_patch(old.get(k), v) for k, v in new.items() if k not in old or old[k] != v}
    return changed | {key: None for key in old if key not in new}


def json_patch(old: Json, new: Json, path: str = "") -> Iterator[Object]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            below = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": below}
            elif key not in old:
                yield {"op": "add", "path": below, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], below)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from json_patch(before, after, f"{path}/{index}")
    elif isinstance(old, list) and isinstance(new, list) and new and new[:-1] == old:
        yield {"op": "add", "path": f"{path}/-", "value": new[-1]}
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}


def _places(parent: Json, key: str | int, shape: Shape) -> Iterator[tuple[Json, str | int, Shape]]:
    yield parent, key, shape
    found = parent[key]
    if isinstance(found, list) and shape.items:
        for index in range(len(found)):
            yield from _places(found, index, shape.items)
    elif isinstance(found, dict):
        for name in found:
            if child := shape.values or shape.properties.get(name):
                yield from _places(found, name, child)


def _distinct(shape: Shape, items: list[Json]) -> list[Json]:
    if shape.keywords.get(LIST_TYPE, "atomic") == "atomic":
        return items
    keys = shape.keywords.get(LIST_KEYS)

    def identity(item: Json) -> str:
        return jsontext.dumps([item.get(key) for key in keys] if keys and isinstance(item, dict) else item)

    return list({identity(item): item for item in items}.values())
