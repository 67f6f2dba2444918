"""Schemas without children, each with values that it takes and values that it refuses."""

from dataclasses import dataclass, field
from random import Random

from jsontext import Json, Object

RULES = "x-kubernetes-validations"
WORDS = ["a", "b", "ab", "abc", "Zed", "x-1", "é世", "a b", ""]
INTEGERS = [0, 1, 2, 3, 5, 10, -1, 100]
ANYTHING: list[Json] = [1, "a", True, 2.5, [], {}, [1, "a"], {"a": 1}, {"b": {"c": [1], "d": None}}, [{"a": 1}]]

FORMATS: dict[str, tuple[list[Json], list[Json]]] = {
    "date-time": (["2020-01-02T03:04:05Z", "2021-06-07T08:09:10.5+02:00"], ["2020-01-02", "2020-13-02T03:04:05Z"]),
    "date": (["2020-02-29", "1999-12-31"], ["2021-02-29", "2020-1-2"]),
    "duration": (["1h", "90s", "1h30m", "3 days"], ["soon", ""]),
    "byte": (["YQ==", "YWJj"], ["YQ", "!"]),
    "uuid": (["123e4567-e89b-12d3-a456-426614174000", "123E4567E89B12D3A456426614174000"], ["123e4567"]),
    "ipv4": (["192.0.2.1", "192.0.2.010"], ["192.0.2", "2001:db8::1"]),
    "ipv6": (["2001:db8::1", "::ffff:192.0.2.1"], ["192.0.2.1", ":::"]),
    "cidr": (["192.0.2.0/24", "2001:db8::/32"], ["192.0.2.0", "192.0.2.0/33"]),
    "mac": (["00:00:5e:00:53:01", "0000.5e00.5301"], ["00:00:5e"]),
    "hostname": (["example.com", "a"], ["-a.example.com", "a b"]),
    "email": (["a@example.com", "A <a@example.com>"], ["a", "a@"]),
    "uri": (["https://example.com/a?b", "/a"], ["a", ""]),
    "hexcolor": (["#fff", "a0B1c2"], ["#ffff"]),
    "k8s-short-name": (["a", "a-1"], ["A", "a.b"]),
    "k8s-long-name": (["a.b", "a-1"], ["a..b", "A"]),
    "password": (["a", ""], []),
    "unheard-of": (["a", "b"], []),
}
STRINGS: list[tuple[Object, list[Json], list[Json]]] = [
    ({"pattern": "^[a-z]+$"}, ["a", "b", "abc"], ["A", "a\n", ""]),
    ({"pattern": r"\d{2}"}, ["12", "a123"], ["1", "a"]),
    ({"pattern": r"(?i)^a\w*$"}, ["a", "Ab_1"], ["aé", "b"]),
    ({"enum": ["a", "b", "abc"]}, ["a", "b", "abc"], ["A", ""]),
    ({"anyOf": [{"maxLength": 1}, {"pattern": "^ab"}]}, ["a", "abc", ""], ["Zed"]),
    ({"oneOf": [{"minLength": 2}, {"pattern": "^a"}]}, ["a", "Zed"], ["ab", "b"]),
    ({"allOf": [{"minLength": 1}, {"maxLength": 2}]}, ["a", "ab", "é世"], ["", "abc"]),
    ({"not": {"enum": ["b"]}}, ["a", "ab"], ["b"]),
]
NUMBERS: list[tuple[Object, list[Json], list[Json]]] = [
    ({}, [0, 1, 1.5, -2.25, 1e21, 3.0, 1e-7], []),
    ({"minimum": 0.5, "maximum": 2.5, "exclusiveMaximum": True}, [0.5, 1, 2.25], [0, 2.5, 3]),
    ({"multipleOf": 0.5}, [0.5, 1.5, 2.5], [0.75, 1.2]),
    ({"enum": [1, 2.5]}, [1, 2.5], [2, 1.5]),
    ({"format": "float"}, [1.5, 2], [1e39]),
]
WHOLE_NUMBERS: list[tuple[Object, list[Json], list[Json]]] = [
    ({"format": "int32"}, [0, 7, 2**31 - 1], [1.5]),
    ({"format": "int64"}, [0, 2**53 + 1, -(2**63)], [2**63, 1.5]),
    ({"multipleOf": 5}, [0, 5, 10, -5], [3]),
    ({"enum": [1, 2, 3]}, [1, 2, 3, 2.0], [0]),
    ({"oneOf": [{"maximum": 2}, {"multipleOf": 2}]}, [1, 10, -1], [2, 3]),
    ({"anyOf": [{"maximum": 1}, {"minimum": 10}]}, [0, 1, 10], [5]),
]
# The rest of the schema, a rule, and values for which it holds and fails.
RULED: dict[str, list[tuple[Object, str, list[Json], list[Json]]]] = {
    "string": [
        ({}, "self.size() < 3", ["a", "é世", ""], ["abc"]),
        ({}, "self.startsWith('a') || self.endsWith('d')", ["a", "ab", "Zed"], ["b"]),
        ({}, "self.matches('^[a-z]*$')", ["a", "abc", ""], ["Zed"]),
        ({}, "self.lowerAscii() == self && self.trim() == self", ["a", "é世"], ["Zed", " a"]),
        ({}, "self.split('-').size() <= 2", ["a", "x-1"], ["a-b-c"]),
        ({}, "self.substring(1).indexOf('b') <= 0", ["a", "abc"], ["", "aab"]),
        ({}, "int(self) > 0", ["1", "20"], ["0", "a"]),
        ({}, "self.find('[0-9]+') != '0'", ["a", "x-1"], ["a0"]),
        ({}, "quantity(self).isLessThan(quantity('1Gi'))", ["1", "500m", "1G"], ["2Gi", "a"]),
        ({}, "isURL(self) && url(self).getScheme() == 'https'", ["https://example.com/a"], ["/a", "a"]),
        ({}, "cidr('192.0.2.0/24').containsIP(self)", ["192.0.2.1", "192.0.2.9"], ["198.51.100.1", "a"]),
        ({}, "isSemver(self) && semver(self).major() < 2", ["1.2.3", "0.1.0-a"], ["2.0.0", "1"]),
        ({}, "!format.dns1123Label().validate(self).hasValue()", ["a", "x-1"], ["Zed", ""]),
        ({"format": "duration"}, "self <= duration('1h')", ["1h", "90s"], ["61m", "soon"]),
        ({"format": "date"}, "self.getFullYear() >= 2000", ["2020-02-29", "2000-01-01"], ["1999-12-31"]),
        ({"format": "byte"}, "size(self) < 3", ["YQ==", "YWI="], ["YWJj"]),
    ],
    "integer": [
        ({}, "self % 2 == 0", [0, 2, 10], [1, -1]),
        ({}, "10 / self >= 1", [1, 2, 10], [0, 100]),
        ({}, "self * self < 200", [0, 3, -1], [100, 2**62]),
        ({}, "self in [1, 2, 3] || self > 9.5", [1, 3, 10], [0, 5]),
    ],
    "number": [({}, "self * 2.0 < 5.0", [1, 1.5, -2.25], [2.5, 3])],
    "boolean": [({}, "self", [True], [False])],
}
SCALAR_TYPES = ["string", "string", "string", "integer", "integer", "number", "boolean"]


@dataclass
class Shape:
    """A schema node. `keywords` leaves out the children; a leaf has `good` values."""

    keywords: Object
    good: list[Json] = field(default_factory=list)
    bad: list[Json] = field(default_factory=list)
    properties: dict[str, "Shape"] = field(default_factory=dict)
    items: "Shape | None" = None
    values: "Shape | None" = None

    def schema(self) -> Object:
        schema = dict(self.keywords)
        if self.properties:
            schema["properties"] = {name: shape.schema() for name, shape in self.properties.items()}
        if self.items:
            schema["items"] = self.items.schema()
        if self.values:
            schema["additionalProperties"] = self.values.schema()
        return schema

    def add_rule(self, rng: Random, rule: str, **more: Json) -> None:
        entry: Object = {"rule": rule, **more}
        if rng.random() < 0.7:
            entry["message"] = f"rule: {rng.randrange(100)}"
        if rng.random() < 0.2:
            entry["messageExpression"] = rng.choice(["'rule: ' + 'computed'", "''", "['rule: a'][1 / 0]"])
        if rng.random() < 0.2:
            entry["reason"] = rng.choice(["FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate"])
        self.keywords[RULES] = [*self.keywords.get(RULES, []), entry]


def scalar(rng: Random, kind: str) -> Shape:
    roll = rng.random()
    if roll < 0.2:
        keywords, rule, good, bad = rng.choice(RULED[kind])
        shape = Shape({"type": kind, **keywords} | ({"maxLength": 40} if kind == "string" else {}), good, bad)
        shape.add_rule(rng, rule)
        return shape
    if kind == "boolean":
        return Shape({"type": kind}, [True, False])
    if kind == "number" or roll < 0.4:
        keywords, good, bad = rng.choice({"string": STRINGS, "integer": WHOLE_NUMBERS, "number": NUMBERS}[kind])
        return Shape({"type": kind, **keywords}, good, bad)
    if roll < 0.6 and kind == "string":
        name = rng.choice(list(FORMATS))
        return Shape({"type": kind, "format": name, "maxLength": 40}, *FORMATS[name])
    return _bounded(rng, kind) if roll < 0.8 else plain(kind)


def plain(kind: str) -> Shape:
    if kind == "string":
        return Shape({"type": kind, "maxLength": 40}, list(WORDS))
    return Shape({"type": kind}, list(INTEGERS))


def untyped(rng: Random) -> Shape:
    if rng.random() < 0.4:
        return Shape({"x-kubernetes-preserve-unknown-fields": True}, ANYTHING)
    shape = Shape({"x-kubernetes-int-or-string": True}, [1, 20, "5%", "50%"], [1.5, True, -1, "a"])
    if rng.random() < 0.4:
        shape.keywords["anyOf"] = [{"type": "integer"}, {"type": "string"}]
    if rng.random() < 0.3:
        shape.keywords |= {"pattern": "%$", "minimum": 0}
    if rng.random() < 0.3:
        shape.add_rule(rng, "type(self) == int ? self >= 0 : self.endsWith('%')")
    return shape


def _bounded(rng: Random, kind: str) -> Shape:
    low, high = rng.randint(0, 1), rng.randint(2, 5)
    good: list[Json]
    if kind == "string":
        good = [word for word in WORDS if low <= len(word) <= high]
        return Shape({"type": kind, "minLength": low, "maxLength": high}, good, ["", "abcdef"])
    open_below = rng.random() < 0.3
    good = list(range(low + open_below, high + 1))
    keywords = {"type": kind, "minimum": low, "maximum": high, "exclusiveMinimum": open_below}
    return Shape(keywords, good, [low - 1 + open_below, high + 1])
