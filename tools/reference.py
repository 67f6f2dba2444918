"""Prints the API reference as Markdown, from a descriptor set with source info on standard input."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    MethodOptions,
    ServiceDescriptorProto,
)

PACKAGE = "stowage.v1"
FIRST_FILES = ["storage.proto", "catalog.proto", "admin.proto"]
INTRODUCTION = f"""\
<!-- Written by scripts/generate. Edit the comments in proto/ instead. -->

# RPCs

Package `{PACKAGE}`, from [`proto/`](../../proto/stowage/v1). [The API](api.md) has the errors and the general rules.
"""
IDEMPOTENCY = {MethodOptions.NO_SIDE_EFFECTS: "No side effects.", MethodOptions.IDEMPOTENT: "Idempotent."}

Comments = dict[tuple[int, ...], str]


@dataclass(frozen=True)
class Place:
    """An element of a file, addressed as its source info does: by field numbers and indexes."""

    comments: Comments
    path: tuple[int, ...] = ()

    def child(self, field_number: int, index: int) -> "Place":
        return Place(self.comments, (*self.path, field_number, index))

    def paragraphs(self) -> list[str]:
        text = self.comments.get(self.path, "")
        return [escape(" ".join(part.split())) for part in re.split(r"\n\s*\n", text) if part.strip()]

    def line(self) -> str:
        return " ".join(self.paragraphs())


def escape(text: str) -> str:
    """Keeps the code spans, and makes the rest plain text."""
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if part.startswith("`") else re.sub(r"([<*\[])", r"\\\1", part) for part in parts)


def table(head: list[str], rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(cell.strip().replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(head), "|" + "---|" * len(head), *map(line, rows)])


def link(type_name: str) -> str:
    name = type_name.removeprefix(f".{PACKAGE}.")
    if name == type_name:
        return f"`{name.lstrip('.')}`"
    return f"[{name}](#{name.replace('.', '').lower()})"


def field_type(field: FieldDescriptorProto, parent: DescriptorProto, parent_name: str) -> str:
    for entry in parent.nested_type:
        if entry.options.map_entry and field.type_name == f".{PACKAGE}.{parent_name}.{entry.name}":
            key, value = (field_type(part, entry, entry.name) for part in entry.field)
            return f"map of {key} to {value}"
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = link(field.type_name) if field.type_name else f"`{scalar}`"
    if field.label == FieldDescriptorProto.LABEL_REPEATED:
        return f"repeated {name}"
    return f"optional {name}" if field.proto3_optional else name


def service_blocks(service: ServiceDescriptorProto, place: Place) -> Iterator[str]:
    yield f"### {service.name}"
    yield from place.paragraphs()
    rows = []
    for index, method in enumerate(service.method):
        comment = place.child(ServiceDescriptorProto.METHOD_FIELD_NUMBER, index).line()
        request = "stream " * method.client_streaming + link(method.input_type)
        response = "stream " * method.server_streaming + link(method.output_type)
        idempotency = IDEMPOTENCY.get(method.options.idempotency_level, "")
        rows.append([f"`{method.name}`", request, response, f"{comment} {idempotency}"])
    yield table(["RPC", "Request", "Response", "Meaning"], rows)


def enum_blocks(enum: EnumDescriptorProto, place: Place, scope: str = "") -> Iterator[str]:
    yield f"### {scope}{enum.name}"
    yield from place.paragraphs()
    rows = [
        [f"`{value.name}`", str(value.number), place.child(EnumDescriptorProto.VALUE_FIELD_NUMBER, index).line()]
        for index, value in enumerate(enum.value)
    ]
    yield table(["Value", "Number", "Meaning"], rows)


def message_blocks(message: DescriptorProto, place: Place, scope: str = "") -> Iterator[str]:
    name = scope + message.name
    yield f"### {name}"
    yield from place.paragraphs()
    rows = []
    for index, field in enumerate(message.field):
        comment = place.child(DescriptorProto.FIELD_FIELD_NUMBER, index).line()
        rows.append([f"`{field.name}`", str(field.number), field_type(field, message, name), comment])
    yield table(["Field", "Number", "Type", "Meaning"], rows) if rows else "No fields."

    # An optional field is compiled to a oneof of its own, which the source does not have.
    chosen = [field for field in message.field if field.HasField("oneof_index") and not field.proto3_optional]
    for index, oneof in enumerate(message.oneof_decl):
        if members := ", ".join(f"`{field.name}`" for field in chosen if field.oneof_index == index):
            comment = place.child(DescriptorProto.ONEOF_DECL_FIELD_NUMBER, index).line()
            yield f"`{oneof.name}` is one of {members}. {comment}".strip()
    for index, nested in enumerate(message.nested_type):
        if not nested.options.map_entry:
            yield from message_blocks(nested, place.child(DescriptorProto.NESTED_TYPE_FIELD_NUMBER, index), f"{name}.")
    for index, enum in enumerate(message.enum_type):
        yield from enum_blocks(enum, place.child(DescriptorProto.ENUM_TYPE_FIELD_NUMBER, index), f"{name}.")


def file_blocks(file: FileDescriptorProto) -> Iterator[str]:
    locations = file.source_code_info.location
    place = Place({tuple(at.path): f"{at.leading_comments}\n\n{at.trailing_comments}" for at in locations})
    yield f"## {base_name(file)}"
    for index, service in enumerate(file.service):
        yield from service_blocks(service, place.child(FileDescriptorProto.SERVICE_FIELD_NUMBER, index))
    for index, message in enumerate(file.message_type):
        yield from message_blocks(message, place.child(FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER, index))
    for index, enum in enumerate(file.enum_type):
        yield from enum_blocks(enum, place.child(FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER, index))


def base_name(file: FileDescriptorProto) -> str:
    return file.name.rpartition("/")[2]


def main() -> None:
    descriptors = FileDescriptorSet.FromString(sys.stdin.buffer.read())
    by_name = {base_name(file): file for file in descriptors.file if file.package == PACKAGE}
    files = [by_name[name] for name in FIRST_FILES + sorted(by_name.keys() - FIRST_FILES)]
    services = ", ".join(link(f".{PACKAGE}.{service.name}") for file in files for service in file.service)
    blocks = [f"{INTRODUCTION}The services are {services}.", *(block for file in files for block in file_blocks(file))]
    sys.stdout.buffer.write(("\n\n".join(blocks) + "\n").encode())


if __name__ == "__main__":
    main()
