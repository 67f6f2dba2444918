"""Fills fuzz/corpus with the values in conformance/stored, the examples, a file of etcd, and a few expressions."""

import base64
import hashlib
import json
import struct
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

TARGET_BY_START = {b"k8s\0": "protobuf", b"k8s:enc:": "envelope", b"{": "json"}

# By the letter that picks the language in src/fuzzing/expressions.rs.
EXPRESSIONS = {
    "c": ["self.spec.a.all(x, x.n < 2.0 && x.?b.orValue('') != 'z')", "self == oldSelf"],
    "f": [r"metadata.name=n,spec.a!=x\,y,b==\="],
    "j": ['.spec.a[?(@.b=="é")].n', "..n", ".spec.a[-2:5:1].*", ".metadata['name','labels']"],
    "l": ["a=1,b!=y,!c,example.com/d in (x, y),e notin (),a>0"],
    "q": ["1.5Gi", "-12e-3", "100m"],
    "r": [r"^(?i:[a-z\d]{1,3}|\pL+?)\b(?P<n>\Q.\E)[[:^alpha:]]\x{e9}\z"],
    "t": ['{"v":"meta.k8s.io/v1","rv":98,"start":"x/a\\u0000"}'],
}


def cbor(value: object) -> bytes:
    """Valid, though not the shortest form."""

    def head(major: int, count: int) -> bytes:
        return bytes([major << 5 | count]) if count < 24 else struct.pack(">BQ", major << 5 | 27, count)

    match value:
        case bool():
            return head(7, 20 + value)
        case int() if abs(value) < 2**63:
            return head(0, value) if value >= 0 else head(1, ~value)
        case int() | float():
            return struct.pack(">Bd", 0xFB, value)
        case str():
            return head(2, len(value.encode())) + value.encode()
        case list():
            return head(4, len(value)) + b"".join(map(cbor, value))
        case dict():
            return head(5, len(value)) + b"".join(cbor(name) + cbor(member) for name, member in value.items())
        case _:
            return head(7, 22)


def seeds() -> Iterator[tuple[str, bytes]]:
    for path in ROOT.glob("conformance/stored/*.jsonl"):
        for record in map(json.loads, path.read_bytes().splitlines()):
            value = base64.b64decode(record["value"])
            yield from ((target, value) for start, target in TARGET_BY_START.items() if value.startswith(start))
            yield "json", json.dumps(record["json"]).encode()
            record["json"]["metadata"].pop("resourceVersion", None)
            yield "cbor", b"\xd9\xd9\xf7" + cbor(record["json"])
    for path in [*ROOT.glob("conformance/stored/*.yaml"), *ROOT.glob("examples/**/*.yaml")]:
        yield from (("yaml", document) for document in path.read_bytes().split(b"\n---\n"))
    yield "yaml", b"a: &x {b: [0x1f, 1e3, ~, no, !!binary YQ==]}\nc:\n  <<: *x\n  ? d\n  : >-\n    e\nf: |+\n  'g'\n"
    yield "snapshot", (ROOT / "tests/data/etcd-member.db").read_bytes()
    truths = (ROOT / "src/schema/cel/truths.cel").read_text(encoding="utf-8").splitlines()
    for letter, texts in [*EXPRESSIONS.items(), ("c", truths)]:
        yield from (("expressions", (letter + text).encode()) for text in texts)


def main() -> None:
    for target, seed in seeds():
        directory = ROOT / "fuzz/corpus" / target
        directory.mkdir(parents=True, exist_ok=True)
        (directory / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
