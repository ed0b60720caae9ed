import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from stoker.runtime.errors import InputError

app = typer.Typer()

_UTILIZATION_WINDOW_SECONDS = 10  # near a scrape's period, so that a scrape misses little


@app.command()
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on; 0.0.0.0 admits other machines.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 9400,
    ids: Annotated[
        str | None, typer.Option("--id", "-i", help="Only these indices, UUIDs or bus ids.")
    ] = None,
    interval: Annotated[float, typer.Option(help="Seconds between readings.")] = 1.0,
) -> None:
    """Export Prometheus metrics under dcgm-exporter's names."""
    from prometheus_client import CollectorRegistry, start_http_server

    from stoker.monitor.live import Sampler
    from stoker.monitor.prometheus import GpuCollector

    with Sampler(interval, _UTILIZATION_WINDOW_SECONDS, details=True) as sampler:
        sampler.next().require_gpus().select(ids)
        registry = CollectorRegistry()
        registry.register(GpuCollector(sampler, ids))
        try:
            server, thread = start_http_server(port, host, registry)
        except OSError as error:
            raise InputError(
                f"cannot listen on {host}:{port}: {error.strerror}; change --host or --port"
            ) from None
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            print(f"Serving http://{host}:{server.server_port}/metrics", file=sys.stderr)
            thread.join()
        server.shutdown()
