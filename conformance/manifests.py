"""Reads the YAML documents in a directory."""

from pathlib import Path

import yaml

from jsontext import Object


class _Loader(yaml.SafeLoader):
    """As in kubectl, a date and `=` are strings."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def named(directory: Path) -> list[tuple[str, Object]]:
    """Each document, with the name of its file."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix in (".yaml", ".yml", ".json"))
    return [(path.name, found) for path in paths for found in yaml.load_all(path.read_text(), _Loader) if found]


def read(directory: Path) -> list[Object]:
    return [document for _, document in named(directory)]
