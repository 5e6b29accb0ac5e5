"""``gpumatrix serve``"""

from __future__ import annotations

import contextlib
import signal
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options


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
) -> None:
    """Serve the web pages and /metrics, read-only."""
    from gpumatrix.metrics import local
    from gpumatrix.metrics.exporter import Exporter
    from gpumatrix.store import Store
    from gpumatrix.store.location import Location
    from gpumatrix.web.access import Access
    from gpumatrix.web.app import WebApp
    from gpumatrix.web.server import Server

    access = Access.choose(host, token_file, no_token)
    if prometheus:
        local.find_prometheus()
    if prometheus and not prometheus_data and "://" not in store:
        Store.open(store).close()  # its folder, which ignores itself for git, holds the data
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        app = stack.enter_context(contextlib.closing(WebApp(store, Exporter(simulated))))
        waiting = "" if app.store() else " (does not exist yet)"
        server = stack.enter_context(Server(app, access, host, port))
        lines = [
            f"pages       http://{server.address}/",
            f"metrics     http://{server.address}/metrics",
        ]
        if prometheus:
            data = prometheus_data or local.default_data_folder(store)
            stack.enter_context(
                local.prometheus(server.address, access.token, prometheus_port, data)
            )
            lines.append(f"Prometheus  http://127.0.0.1:{prometheus_port}/")
            if access.token:
                lines.append(f"user        {local.USER}, with the token as the password")
        print(*lines, f"store       {Location.parse(store).shown}{waiting}", sep="\n", flush=True)
        server.serve_forever()
