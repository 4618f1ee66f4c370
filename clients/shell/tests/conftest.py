"""A real server, an HTTP origin that the test scripts, and processes that run the recipe.

A driver takes the server's port and the origin's URL. For each key on its standard input it starts
a concurrent get-or-load, and prints `KEY value HEX`, `KEY null`, `KEY failed` (its own load did)
or `KEY unavailable`. Its loader fetches ORIGIN/KEY: an empty body is no row, and a 500 a failure.
"""

import os
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
import redis

from harness import RECIPE, Driver, Origin, wait_until

REPO = RECIPE.parent.parent


@pytest.fixture(scope="session")
def server() -> Path:
    path = os.environ.get("GUARD_SERVER") or subprocess.check_output(
        [REPO / "scripts/server-path"], text=True
    )
    return Path(path.strip())


@pytest.fixture
def cache(server: Path, tmp_path: Path) -> Iterator[redis.Redis]:
    module = os.environ.get("GUARD_MODULE", REPO / "target/release/libredis_guard.so")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # A long HOLD, so that no lease lapses on a slow machine.
    config = f'bind 127.0.0.1\nport {port}\nsave ""\nloadmodule "{module}"\n'
    (tmp_path / "redis.conf").write_text(config + "guard.policies HOLD 5m BACKOFF 5m\n")
    client = redis.Redis("127.0.0.1", port, protocol=2)

    def listening() -> bool:
        assert process.poll() is None, "the server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([server, "redis.conf"], cwd=tmp_path) as process:
        try:
            wait_until(listening)
            yield client
        finally:
            process.kill()


@pytest.fixture
def origin() -> Iterator[Origin]:
    with Origin() as origin:
        threading.Thread(target=origin.serve_forever, args=(0.01,)).start()
        yield origin
        origin.shutdown()


@pytest.fixture
def start(cache: redis.Redis, origin: Origin, server: Path) -> Iterator[Callable[[], Driver]]:
    port = str(cache.get_connection_kwargs()["port"])
    cli = str(server.with_name(server.name.replace("server", "cli")))
    drivers: list[Driver] = []

    def start() -> Driver:
        drivers.append(Driver(port, origin.url, cli))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill()
