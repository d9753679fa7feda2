"""Draw boxes in a browser and see the picture."""

import os
import re
import secrets
import socket
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from reground.cli.console import add_repeatable
from reground.cli.plan import add_llm_arguments, load_planner
from reground.cli.request import add_model_arguments, add_plugin_argument, load_pipeline, read_plugins, read_source
from reground.errors import InputError
from reground.planning.chat import DEFAULT_LLM
from reground.spec.settings import Settings

TOKEN_VARIABLE = "REGROUND_STUDIO_TOKEN"


def add_arguments(parser: ArgumentParser) -> None:
    server = parser.add_argument_group(
        "server", f"Beyond loopback it needs a token: {TOKEN_VARIABLE}, or a random one that it prints."
    )
    server.add_argument("--port", type=int, default=7860, metavar="N", help="default 7860; 0 takes a free one")
    server.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen on; default 127.0.0.1")
    add_repeatable(server, "--allow-host", "NAME", "a name by which it is reached")
    server.add_argument(
        "--history", type=Path, default=Path("~/.reground/studio"), metavar="DIR", help="default ~/.reground/studio"
    )
    add_model_arguments(parser)
    add_plugin_argument(parser)
    add_llm_arguments(parser)


def run(options: Namespace) -> int:
    import uvicorn

    from reground.studio.guard import is_loopback

    # A name that is allowed leads here through a proxy, from anywhere.
    private = is_loopback(options.host) and not options.allow_host
    token = os.environ.get(TOKEN_VARIABLE) or (None if private else secrets.token_urlsafe(24))
    if token and not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise InputError(
            f"{TOKEN_VARIABLE} is too short, or not fit for an address. Use 16 or more letters and digits."
        )
    with _listen(options.host, options.port) as listener:
        read_plugins(options)
        worker = ThreadPoolExecutor(1)
        pipeline = worker.submit(load_pipeline, read_source(options), Settings(), options).result()
        from reground.studio.app import create_app

        names = [name.lower() for name in (options.host, *options.allow_host)]
        history, local_llm = options.history.expanduser(), None if options.llm_url else options.llm or DEFAULT_LLM
        app = create_app(pipeline, history, lambda: load_planner(options), token, names, worker, local_llm)
        host = f"[{options.host}]" if ":" in options.host else options.host
        address = f"http://{host}:{listener.getsockname()[1]}/{f'?token={token}' if token else ''}"
        print(f"ReGround Studio is at {address}", flush=True)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])
    return 0


def _listen(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a port in use is reported at once."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small reply waits 40 ms
    return listener
