"""The origin and the driver processes."""

import contextlib
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RECIPE = Path(__file__).resolve().parent.parent
PATIENCE = 60


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def value(text: str) -> str:
    """The outcome that a driver prints for this value."""
    return f"value {text.encode().hex()}"


class Origin(ThreadingHTTPServer):
    """Reads `rows` when a load arrives, and answers once its key is not `held`."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Load)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rows: dict[str, str] = {}
        self.held: set[str] = set()
        self.failing = False
        self.loads: list[str] = []


class _Load(BaseHTTPRequestHandler):
    server: Origin

    def do_GET(self) -> None:
        origin, key = self.server, self.path[1:]
        row = origin.rows.get(key, "").encode()
        origin.loads.append(key)
        wait_until(lambda: key not in origin.held)
        self.send_response(500 if origin.failing else 200)
        self.send_header("Content-Length", str(len(row)))
        self.end_headers()
        self.wfile.write(row)


class Driver:
    def __init__(self, *args: str) -> None:
        self._process = subprocess.Popen(
            ["tests/driver.sh", *args],
            cwd=RECIPE,
            env={**os.environ, "no_proxy": "127.0.0.1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        for line in self._process.stdout or []:
            self._lines.put(line.strip())

    def ask(self, *keys: str) -> None:
        print(*keys, sep="\n", file=self._process.stdin, flush=True)

    def answers(self, count: int) -> list[str]:
        return sorted(self._lines.get(timeout=PATIENCE) for _ in range(count))

    def read(self, key: str) -> str:
        self.ask(key)
        return self.answers(1)[0].removeprefix(f"{key} ")

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
