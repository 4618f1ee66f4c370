"""A real server for each test."""

import os
import socket
import subprocess
import time

import pytest
import redis

from redis_guard import Guard

PATIENCE = 30


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def never():
    raise AssertionError("this should have been a hit")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Server:
    def __init__(self, directory, *arguments):
        self.port = free_port()
        self.path = str(directory / "s")
        command = [os.environ["GUARD_SERVER"], "--bind", "127.0.0.1", "--port", str(self.port)]
        command += ["--save", "", "--unixsocket", self.path, *arguments]
        self.process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
        self.admin = self.client(protocol=2)
        until(lambda: os.path.exists(self.path))

    def client(self, driver=redis, **settings):
        return driver.Redis(host="127.0.0.1", port=self.port, **settings)

    def run(self, *command):
        return self.admin.execute_command(*command)

    def count(self, field):
        return self.admin.info("guard")[f"guard_{field}"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.admin.close()
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(tmp_path_factory):
    module = ["--loadmodule", os.environ["GUARD_MODULE"]]
    with Server(tmp_path_factory.mktemp("redis"), *module) as server:
        yield server


@pytest.fixture
def open_guard(server):
    """Each Guard shares nothing with the others, as in another process."""
    guards = []

    def open_guard(client=None, **settings):
        patient = {"timeout": PATIENCE, "wait": PATIENCE}
        guards.append(Guard(client or server.client(), **patient | settings))
        return guards[-1]

    yield open_guard
    for guard in guards:
        guard.close()


@pytest.fixture
def guard(open_guard):
    return open_guard()
