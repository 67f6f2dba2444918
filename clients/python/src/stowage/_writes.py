"""The calls of the Storage service that write."""

from typing import Any, TypedDict, Unpack

from stowage._call import Call, Change, Dialogue, Reviewer
from stowage._values import (
    Body,
    DeletedCollection,
    FieldValidation,
    Object,
    Propagation,
    Result,
    Seconds,
    choose,
    decode,
    duration,
    encode,
)
from stowage.v1 import storage_pb2 as pb
from stowage.v1 import types_pb2 as types

_VALIDATIONS = {
    "Warn": types.FIELD_VALIDATION_UNSPECIFIED,
    "Ignore": types.FIELD_VALIDATION_IGNORE,
    "Strict": types.FIELD_VALIDATION_STRICT,
}
_PROPAGATIONS = {
    "": pb.PROPAGATION_UNSPECIFIED,
    "Background": pb.PROPAGATION_BACKGROUND,
    "Foreground": pb.PROPAGATION_FOREGROUND,
    "Orphan": pb.PROPAGATION_ORPHAN,
}


class WriteOptions(TypedDict, total=False):
    """The keywords of `create` and of every update."""

    namespace: str
    version: str
    dry_run: bool
    field_manager: str
    field_validation: FieldValidation
    ttl: Seconds | None
    timeout: float | None


class UpdateOptions(WriteOptions, total=False):
    """The keywords of every update. `uid` and `resource_version` are preconditions."""

    subresource: str
    uid: str
    resource_version: str
    review: Reviewer | None


def _shared_fields(options: WriteOptions, allowed: frozenset[str]) -> dict[str, Any]:
    # Python does not check these keywords, and a misspelt dry_run would write.
    if unknown := options.keys() - allowed:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {
        "namespace": options.get("namespace"),
        "version": options.get("version"),
        "format": types.FORMAT_JSON,
        "options": pb.WriteOptions(
            dry_run=options.get("dry_run", False),
            field_manager=options.get("field_manager", ""),
            field_validation=choose("field_validation", options.get("field_validation", "Warn"), _VALIDATIONS),
            ttl=duration(options.get("ttl")),
        ),
    }


def create(resource: str, body: Body, *, name: str = "", **options: Unpack[WriteOptions]) -> Call[Result]:
    """Stores a new object. The name and the namespace default to the object's own."""
    fields = _shared_fields(options, WriteOptions.__optional_keys__)
    request = pb.CreateRequest(resource=resource, name=name, object=encode(body), **fields)
    return Call("storage.Create", request, _created, options.get("timeout"), writes=not request.options.dry_run)


def _created(answer: pb.CreateResponse) -> Result:
    return Result(decode(answer.object), answer.warnings, created=True)


def _updated(answer: pb.GuaranteedUpdateResponse) -> Result:
    return Result(decode(answer.object), answer.warnings, answer.created, answer.deleted)


def _update(
    request: pb.GuaranteedUpdateRequest,
    options: UpdateOptions,
    change: Change | None = None,
    default: Object | None = None,
) -> Call[Result]:
    review = options.get("review")
    shared = pb.GuaranteedUpdateRequest(
        subresource=options.get("subresource", ""),
        preconditions=_preconditions(options.get("uid", ""), options.get("resource_version", "")),
        review=review is not None,
        **_shared_fields(options, UpdateOptions.__optional_keys__),
    )
    request.MergeFrom(shared)
    dialogue = None if change is None and review is None else Dialogue(request, change, review, default)
    writes = not request.options.dry_run
    return Call("storage.GuaranteedUpdate", request, _updated, options.get("timeout"), writes, dialogue)


def _preconditions(uid: str, resource_version: str) -> types.Preconditions | None:
    return types.Preconditions(uid=uid, resource_version=resource_version) if uid or resource_version else None


def _addressed(resource: str, name: str, body: Body, options: UpdateOptions) -> pb.GuaranteedUpdateRequest:
    """A request for the object that `body` names, except where the caller names another."""
    metadata = body.get("metadata") if isinstance(body, dict) else None
    if not isinstance(metadata, dict):
        metadata = {}
    own = {key: value for key in ("name", "namespace") if isinstance(value := metadata.get(key), str)}
    namespace = options.get("namespace", own.get("namespace", ""))
    return pb.GuaranteedUpdateRequest(resource=resource, name=name or own.get("name", ""), namespace=namespace)


def replace(
    resource: str,
    body: Body,
    *,
    name: str = "",
    allow_create: bool = False,
    unconditional: bool = False,
    **options: Unpack[UpdateOptions],
) -> Call[Result]:
    """Replaces an object, if it still has the body's resource version. The name defaults to a dict's own."""
    request = _addressed(resource, name, body, options)
    request.replace.CopyFrom(encode(body))
    request.allow_create = allow_create
    request.unconditional = unconditional
    return _update(request, options)


def apply(
    resource: str, body: Body, *, name: str = "", force: bool = False, **options: Unpack[UpdateOptions]
) -> Call[Result]:
    """Server-side apply, which needs a `field_manager`. The name defaults to a dict's own."""
    request = _addressed(resource, name, body, options)
    request.apply.CopyFrom(encode(body))
    request.force = force
    return _update(request, options)


def merge_patch(resource: str, name: str, patch: Body, **options: Unpack[UpdateOptions]) -> Call[Result]:
    """Applies an RFC 7386 patch to the latest object."""
    return _update(pb.GuaranteedUpdateRequest(resource=resource, name=name, merge_patch=encode(patch)), options)


def json_patch(resource: str, name: str, patch: Body, **options: Unpack[UpdateOptions]) -> Call[Result]:
    """Applies an RFC 6902 patch to the latest object."""
    return _update(pb.GuaranteedUpdateRequest(resource=resource, name=name, json_patch=encode(patch)), options)


def strategic_merge_patch(resource: str, name: str, patch: Body, **options: Unpack[UpdateOptions]) -> Call[Result]:
    """Applies Kubernetes' strategic merge patch to the latest object of a built-in kind."""
    request = pb.GuaranteedUpdateRequest(resource=resource, name=name, strategic_merge_patch=encode(patch))
    return _update(request, options)


def guaranteed_update(
    resource: str, name: str, change: Change, *, default: Object | None = None, **options: Unpack[UpdateOptions]
) -> Call[Result]:
    """Stores `change(latest)`, and calls `change` again whenever another writer gets in between.

    If `change` raises, nothing is written and the exception propagates. With a `default`, a missing object is
    created from `change(default)`.
    """
    request = pb.GuaranteedUpdateRequest(resource=resource, name=name, allow_create=default is not None)
    return _update(request, options, change, default)


def delete(
    resource: str,
    name: str,
    *,
    namespace: str = "",
    version: str = "",
    uid: str = "",
    resource_version: str = "",
    propagation: Propagation = "",
    dry_run: bool = False,
    options: Body | None = None,
    remove_unreadable: bool = False,
    timeout: float | None = None,
) -> Call[Result]:
    """Removes an object or starts its termination, as `deleted` of the result says, and returns its last state.

    `options` are Kubernetes' DeleteOptions, as an HTTP client has sent them.
    """
    request = pb.DeleteRequest(
        resource=resource,
        version=version,
        namespace=namespace,
        name=name,
        options=_delete_options(uid, resource_version, propagation, dry_run, options),
        remove_unreadable=remove_unreadable,
    )
    return Call("storage.Delete", request, _deleted, timeout, writes=not dry_run)


def _deleted(answer: pb.DeleteResponse) -> Result:
    return Result(decode(answer.object), answer.warnings, deleted=answer.deleted)


def delete_collection(
    resource: str,
    *,
    namespace: str = "",
    all_namespaces: bool = False,
    version: str = "",
    label_selector: str = "",
    field_selector: str = "",
    uid: str = "",
    resource_version: str = "",
    propagation: Propagation = "",
    dry_run: bool = False,
    options: Body | None = None,
    return_items: bool = False,
    timeout: float | None = None,
) -> Call[DeletedCollection]:
    """Deletes each selected object as `delete` would. Not atomic."""
    request = pb.DeleteCollectionRequest(
        resource=resource,
        version=version,
        namespace=namespace,
        all_namespaces=all_namespaces,
        label_selector=label_selector,
        field_selector=field_selector,
        options=_delete_options(uid, resource_version, propagation, dry_run, options),
        return_items=return_items,
    )
    return Call("storage.DeleteCollection", request, _deleted_collection, timeout, writes=not dry_run)


def _deleted_collection(answer: pb.DeleteCollectionResponse) -> DeletedCollection:
    items = [decode(item) for item in answer.items]
    return DeletedCollection(answer.deleted, answer.terminating, items, list(answer.warnings))


def _delete_options(
    uid: str, resource_version: str, propagation: Propagation, dry_run: bool, document: Body | None
) -> pb.DeleteOptions:
    return pb.DeleteOptions(
        preconditions=_preconditions(uid, resource_version),
        propagation=choose("propagation", propagation, _PROPAGATIONS),
        dry_run=dry_run,
        document=None if document is None else encode(document),
    )
