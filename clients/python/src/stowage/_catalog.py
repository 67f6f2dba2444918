"""The calls of the Catalog and Admin services. What is not an API object comes as its typed message."""

from typing import Any, Literal

from stowage._call import Call
from stowage._values import Body, Object, choose, decode, encode
from stowage.v1 import admin_pb2, types_pb2
from stowage.v1 import catalog_pb2 as pb

_SCOPES = {"Namespaced": pb.SCOPE_NAMESPACED, "Cluster": pb.SCOPE_CLUSTER, "Mixed": pb.SCOPE_MIXED}


def list_resources(name: str = "", *, timeout: float | None = None) -> Call[pb.ListResourcesResponse]:
    """Lists all resources, or those with this group-resource, plural, singular, kind, short name or category."""
    return Call("catalog.ListResources", pb.ListResourcesRequest(name=name), lambda answer: answer, timeout)


def get_discovery(
    path: str, *, accept: str = "", hash: str = "", timeout: float | None = None
) -> Call[pb.GetDiscoveryResponse]:
    """Gives what Kubernetes' HTTP API answers at /version, /api, /apis or /openapi, and below them."""
    request = pb.GetDiscoveryRequest(path=path, accept=accept, hash=hash)
    return Call("catalog.GetDiscovery", request, lambda answer: answer, timeout)


def register_resource(
    resource: str,
    kind: str,
    *,
    scope: Literal["Namespaced", "Cluster", "Mixed"],
    version: str = "",
    prefix: str = "",
    resource_prefix: str = "",
    timeout: float | None = None,
) -> Call[str]:
    """Declares a Passthrough resource, and returns what its keys start with."""
    request = pb.RegisterResourceRequest(
        resource=resource,
        kind=kind,
        version=version,
        scope=choose("scope", scope, _SCOPES),
        prefix=prefix,
        resource_prefix=resource_prefix,
    )
    return Call("catalog.RegisterResource", request, lambda answer: answer.key_prefix, timeout, writes=True)


def unregister_resource(resource: str, *, timeout: float | None = None) -> Call[None]:
    """Forgets a registered resource that has no objects."""
    request = pb.UnregisterResourceRequest(resource=resource)
    return Call("catalog.UnregisterResource", request, lambda _: None, timeout, writes=True)


def explain(
    resource: str, name: str = "", *, namespace: str = "", timeout: float | None = None
) -> Call[pb.ExplainResponse]:
    """Shows a resource's route, and the setting that decided each part of it."""
    request = pb.ExplainRequest(resource=resource, namespace=namespace, name=name)
    return Call("catalog.Explain", request, lambda answer: answer, timeout)


def list_backends(*, timeout: float | None = None) -> Call[list[pb.Backend]]:
    """Lists every storage endpoint, with its health."""
    return Call("catalog.ListBackends", pb.ListBackendsRequest(), lambda answer: list(answer.backends), timeout)


def list_service_mappings(
    *, group: str = "", service_host_name: str = "", generated_only: bool = False, timeout: float | None = None
) -> Call[list[Object]]:
    """Lists all service mappings, or those that one filter selects."""
    choice = _one_of(group=group, service_host_name=service_host_name, generated_only=generated_only)
    request = pb.ListServiceMappingsRequest(**choice)
    return Call("catalog.ListServiceMappings", request, lambda answer: list(map(decode, answer.mappings)), timeout)


def resolve_resource_config(
    *, group: str = "", kind: str = "", terraform_type: str = "", body: Body | None = None, timeout: float | None = None
) -> Call[list[Object]]:
    """Finds the resource configs of a kind, of a Terraform type or of an object."""
    choice = _one_of(kind=kind, terraform_type=terraform_type, object=None if body is None else encode(body))
    request = pb.ResolveResourceConfigRequest(group=group, format=types_pb2.FORMAT_JSON, **choice)
    return Call("catalog.ResolveResourceConfig", request, lambda answer: list(map(decode, answer.configs)), timeout)


def _one_of(**fields: object) -> dict[str, Any]:
    """The fields that were given. Protobuf would silently keep only the last of a `oneof`."""
    given = {name: value for name, value in fields.items() if value}
    if len(given) > 1:
        raise TypeError(f"{' and '.join(given)} exclude each other")
    return given


def compact(resource: str, resource_version: str, *, timeout: float | None = None) -> Call[None]:
    """Forgets the history before a resource version, in the whole cluster that holds the resource."""
    request = admin_pb2.CompactRequest(resource=resource, resource_version=resource_version)
    return Call("admin.Compact", request, lambda _: None, timeout, writes=True)
