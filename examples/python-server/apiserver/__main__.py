"""Starts the server on loopback."""

import argparse
import asyncio
import signal
import sys

from aiohttp import web

from apiserver.objects import Objects
from apiserver.wire import guard
from stowage import AsyncClient, StowageError


async def serve(target: str, port: int) -> None:
    async with AsyncClient(target) as client:
        await client.list_resources()
        app = web.Application(middlewares=[guard], client_max_size=3 << 20)
        app.add_routes(Objects(client).routes())
        # Cancellation is what ends a watch whose client has gone.
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.5)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            print(f"serving on http://127.0.0.1:{runner.addresses[0][1]} with no authentication", flush=True)
            stopped = asyncio.Event()
            for stop in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(stop, stopped.set)
            await stopped.wait()
        finally:
            await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser("apiserver", description="A Kubernetes API server with no authentication.")
    parser.add_argument("--stowage", default="127.0.0.1:7379", help="stowage's address (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8080, help="on 127.0.0.1; 0 picks one (default: %(default)s)")
    arguments = parser.parse_args()
    try:
        asyncio.run(serve(arguments.stowage, arguments.port))
    except StowageError as error:
        sys.exit(f"cannot reach stowage at {arguments.stowage}; is `stowage serve` running? {error}")
    except OSError as error:
        sys.exit(f"cannot listen: {error}")


if __name__ == "__main__":
    main()
