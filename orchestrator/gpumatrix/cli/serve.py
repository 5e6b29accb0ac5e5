"""``gpumatrix serve``"""

from __future__ import annotations

import contextlib
import gc
import signal
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import UsageError


def serve(
    port: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, max=65535, help="The port to listen on. 0 takes any free one."
        ),
    ] = 9470,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. Any but loopback needs a token or --no-token.",
        ),
    ] = "127.0.0.1",
    store: options.StoreLocation = options.DEFAULT_STORE,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Readers must give the token in this file. $GPUMATRIX_SERVE_TOKEN can hold it "
            "instead.",
        ),
    ] = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let anyone read who can reach the port.")
    ] = False,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Export simulated runs too, as PROFILE:simulated.")
    ] = False,
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Also run a Prometheus, with the alert rules.")
    ] = False,
    prometheus_port: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=65535, help="The port of that Prometheus, on loopback."
        ),
    ] = 9090,
    prometheus_data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where that Prometheus keeps its data. Default: prometheus/ in the store's "
            "folder.",
        ),
    ] = None,
    prometheus_interval: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            help="How often that Prometheus scrapes and checks its alerts, from 0.1 to 120.",
        ),
    ] = 10,
    public_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Where people open these pages, for the links in alerts. $GPUMATRIX_PUBLIC_URL "
            "can hold it instead. Default: the address that the server listens on.",
        ),
    ] = None,
) -> None:
    """Serve the web pages and /metrics, read-only."""
    from gpumatrix.metrics import local
    from gpumatrix.metrics.exporter import Exporter
    from gpumatrix.metrics.public_url import PublicUrl
    from gpumatrix.store import Store
    from gpumatrix.store.location import Location
    from gpumatrix.web.access import Access
    from gpumatrix.web.app import WebApp
    from gpumatrix.web.rendering import compile_templates
    from gpumatrix.web.server import Server

    access = Access.choose(host, token_file, no_token)
    pages, exporter = PublicUrl.choose(public_url), Exporter(simulated)
    if not 0.1 <= prometheus_interval <= 120:  # Prometheus forgets a sample after five minutes
        raise UsageError(f"--prometheus-interval {prometheus_interval:g}: not from 0.1 to 120")
    if prometheus:
        local.find_prometheus()
    if prometheus and not prometheus_data and "://" not in store:
        Store.open(store).close()  # its folder, which ignores itself for git, holds the data
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        app = stack.enter_context(contextlib.closing(WebApp(store, exporter)))
        waiting = "" if app.store() else " (does not exist yet)"
        server = stack.enter_context(Server(app, access, host, port))
        exporter.pages = pages or PublicUrl.guess(server.address, host)
        lines = [
            f"pages       http://{server.address}/",
            f"metrics     http://{server.address}/metrics",
        ]
        if prometheus:
            data = prometheus_data or local.default_data_folder(store)
            stack.enter_context(
                local.prometheus(
                    server.address, access.token, prometheus_port, data, prometheus_interval
                )
            )
            lines.append(f"Prometheus  http://127.0.0.1:{prometheus_port}/")
            if access.token:
                lines.append(f"user        {local.USER}, with the token as the password")
        compile_templates()
        gc.freeze()  # or now and then a reader waits for a walk through all that is imported
        print(*lines, f"store       {Location.parse(store).shown}{waiting}", sep="\n", flush=True)
        server.serve_forever()
