"""A Ray cluster on this machine."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil


@contextmanager
def two_nodes(tmp_path):
    """Two nodes on loopback, with a core each. Ray would replace 127.0.0.1 by the outside address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "HOME": str(tmp_path)}
    # Unless this file names a provider, the head asks the clouds' metadata addresses, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    start = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1", "--num-gpus=0"]
    start += ["--node-ip-address=127.0.0.2", "--object-store-memory=100000000", "--disable-usage-stats"]
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long a path for Ray's sockets
        roles = [
            ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}"],
            [f"--address=127.0.0.2:{port}"],
        ]
        nodes = []
        try:
            for role in roles:
                nodes.append(
                    psutil.Popen(
                        [*start, *role], env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE, text=True
                    )
                )
                assert any("Ray runtime started" in line for line in nodes[-1].stdout)
            yield f"127.0.0.2:{port}", environment, nodes
        finally:
            for process in [child for node in nodes for child in (node, *node.children(recursive=True))]:
                process.kill()
