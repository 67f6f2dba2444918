"""How a client connects: the target, TLS and gRPC's options."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import grpc

#: A file's path, or its content as bytes.
Pem: TypeAlias = str | os.PathLike[str] | bytes
ChannelOptions: TypeAlias = Mapping[str, int | str]

DEFAULT_TIMEOUT = 60.0
_OPTIONS: ChannelOptions = {
    "grpc.max_receive_message_length": -1,
    "grpc.max_send_message_length": -1,
    # An error's details come close to the default of 8 KiB.
    "grpc.max_metadata_size": 64 << 10,
    # Not even a service config from DNS may repeat a write.
    "grpc.enable_retries": 0,
    # The default grows to two minutes, for which a restarted server would seem to be down.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    # A quiet watch has to notice a connection that died without a word.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
}


@dataclass(frozen=True)
class Tls:
    """Without a `ca`, gRPC's own roots are trusted. `certificate` and `key` are the client's, for mutual TLS."""

    ca: Pem | None = None
    certificate: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    #: The name to expect in the server's certificate, if it is not the target's.
    server_name: str = ""

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("mutual TLS needs both a certificate and a key")

    def credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(_read(self.ca), _read(self.key), _read(self.certificate))


def _read(pem: Pem | None) -> bytes | None:
    return pem if pem is None or isinstance(pem, bytes) else Path(pem).read_bytes()


def channel_options(target: str, tls: Tls | None, overrides: ChannelOptions | None) -> list[tuple[str, int | str]]:
    options = dict(_OPTIONS)
    if tls and tls.server_name:
        options["grpc.ssl_target_name_override"] = tls.server_name
    elif target.startswith(("unix:", "unix-abstract:")):
        # The default, the escaped path, is no valid HTTP/2 authority.
        options["grpc.default_authority"] = "localhost"
    return list({**options, **(overrides or {})}.items())


def deadline(of_call: float | None, of_client: float | None) -> float | None:
    seconds = of_client if of_call is None else of_call
    return None if seconds == math.inf else seconds
