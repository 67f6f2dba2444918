"""What Kubernetes' HTTP API has in every call: bodies, options, warnings and Status errors."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from stowage import ApiError, Document, Forbidden, Object, StowageError, Unauthorized, View

T = TypeVar("T")

_TABLES: dict[str, View] = {
    "": "table",
    "Metadata": "table",
    "Object": "table_with_objects",
    "None": "table_cells_only",
}


def status(outcome: str, **members: Any) -> Object:
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": outcome, **members}


def refusal(code: int, reason: str, message: str) -> ApiError:
    return ApiError(status("Failure", code=code, reason=reason, message=message))


def bad_request(message: str) -> ApiError:
    return refusal(400, "BadRequest", message)


def passed_on(error: StowageError) -> Object:
    """stowage's Status, unless it denies this server: a client would take a 401 or a 403 for its own."""
    # A refusal with a cause is about the object, such as one in a namespace that is being deleted.
    if not isinstance(error, Forbidden | Unauthorized) or error.status.get("details", {}).get("causes"):
        return error.status
    logging.getLogger(__name__).error("stowage denies this server access: %s", error)
    return refusal(500, "InternalError", "stowage denies this server access to its storage; see its log").status


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answers every failure with a Status."""
    try:
        # Or a web page could reach loopback under a name of its own.
        if request.host.partition(":")[0] not in ("127.0.0.1", "localhost"):
            raise refusal(403, "Forbidden", "this server has no authentication, so it answers only as localhost")
        return await handler(request)
    except StowageError as error:
        body = passed_on(error)
        response = answer(body, code=body.get("code", 500))
        # client-go repeats a request, even a write, only if it has this header.
        if (seconds := error.status.get("details", {}).get("retryAfterSeconds")) and not error.outcome_unknown:
            response.headers["Retry-After"] = str(seconds)
        return response
    except web.HTTPError as error:
        failure = refusal(
            error.status, error.reason.replace(" ", ""), f"{request.method} {request.path}: {error.reason}"
        )
        return answer(failure.status, code=error.status)


def answer(body: Object, warnings: Iterable[str] = (), code: int = 200) -> web.Response:
    return web.json_response(body, status=code, headers=warning_headers(warnings))


def warning_headers(warnings: Iterable[str]) -> list[tuple[str, str]]:
    return [("Warning", f"299 - {json.dumps(warning, ensure_ascii=False)}") for warning in warnings]


def choice(name: str, given: object, choices: Mapping[str, T]) -> T:
    if not isinstance(given, str) or given not in choices:
        raise bad_request(f"{name} must be one of {', '.join(filter(None, choices))}")
    return choices[given]


def flag(request: web.Request, name: str) -> bool:
    return request.query.get(name, "false").lower() not in ("false", "0")


def number(request: web.Request, name: str) -> int:
    text = request.query.get(name) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise bad_request(f"{name} must be a whole number")
    return int(text)


def view(request: web.Request) -> View:
    preferred = request.headers.get("Accept", "").partition(",")[0]
    if "as=Table" in preferred:
        return choice("includeObject", request.query.get("includeObject", ""), _TABLES)
    return "metadata" if "as=PartialObjectMetadata" in preferred else "object"


async def text(request: web.Request) -> str:
    try:
        return (await request.read()).decode()
    except UnicodeDecodeError:
        raise bad_request("the body is not UTF-8") from None


async def document(request: web.Request) -> Document:
    """The body, unparsed, so that stowage sees its duplicate fields and the digits of its numbers."""
    match request.content_type:
        case "application/json":
            return Document(json=await text(request))
        case "application/yaml":
            return Document(yaml=await text(request))
        case "application/vnd.kubernetes.protobuf":
            return Document(protobuf=await request.read())
        # Some clients name no type. A browser may not, since any web page can send that.
        case _ if "Content-Type" not in request.headers and "Origin" not in request.headers:
            return Document(json=await text(request))
    raise refusal(415, "UnsupportedMediaType", f"{request.content_type} is not JSON, YAML or Kubernetes protobuf")
