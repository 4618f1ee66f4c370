"""Follows docs/guide.md as its reader would, and expects the output that it shows.

A Python block goes to the end of shop.py. In a console block, `…` stands for any text.
"""

import os
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from conftest import PATIENCE, Server, until

ROOT = Path(__file__).parents[3]
GUARDCTL = Path(os.environ.get("GUARDCTL", ROOT / "target/debug/guardctl")).absolute()
INSTALLED_MODULE = "/usr/local/lib/redis/modules/libredis_guard.so"


def shows(shown, output):
    return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), output, re.DOTALL)


class Terminal:
    def __init__(self, directory, environment):
        self.directory = directory
        self.settings = {"cwd": directory, "env": environment, "stderr": subprocess.STDOUT}
        self.jobs = {}

    def run(self, command):
        done = subprocess.run(
            ["bash", "-c", command], stdout=subprocess.PIPE, timeout=PATIENCE, **self.settings
        )
        assert done.returncode == 0, f"{command}\n{done.stdout.decode()}"
        return done.stdout.decode()

    def start(self, command, shown):
        log = self.directory / f"job{len(self.jobs)}.log"
        with log.open("w") as output:
            job = subprocess.Popen(
                ["bash", "-c", f"exec {command}"], stdout=output, **self.settings
            )
        self.jobs[command] = job
        until(lambda: job.poll() is not None or shows(shown + "…", log.read_text()))
        assert job.poll() is None, f"{command}\n{log.read_text()}"

    def stop_jobs(self):
        while self.jobs:
            _, job = self.jobs.popitem()
            job.terminate()
            job.wait(PATIENCE)

    def enter(self, command, shown):
        if command.endswith("&"):
            self.start(command.removesuffix("&"), shown)
        elif command.startswith("kill %"):
            self.stop_jobs()
        elif command.startswith("./visit") and any("follow" in job for job in self.jobs):
            # The follower invalidates a moment after the commit.
            until(lambda: shows(shown, self.run(command)))
        else:
            output = self.run(command)
            assert shows(shown, output), f"$ {command}\n{output}is not\n{shown}"


def server_state(admin):
    """What a follower's setup changes outside its own database."""
    slots = "SELECT slot_name FROM pg_replication_slots"
    settings = "SELECT name FROM pg_file_settings"
    return admin.execute(f"{slots} UNION {settings} ORDER BY 1").fetchall()


@pytest.fixture
def database_url():
    url, name = os.environ["GUARD_POSTGRES_URL"], f"guide_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as admin:
        before = server_state(admin)
        admin.execute(f"CREATE DATABASE {name}")
        yield urlsplit(url)._replace(path=name).geturl()
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        assert server_state(admin) == before


@pytest.fixture
def terminal(tmp_path_factory, database_url):
    directory = tmp_path_factory.mktemp("guide")
    unwanted = shutil.ignore_patterns("shop.py", "__pycache__")
    shutil.copytree(ROOT / "clients/python/guide", directory, ignore=unwanted, dirs_exist_ok=True)
    tools = tmp_path_factory.mktemp("bin")
    (tools / "guardctl").symlink_to(GUARDCTL.resolve(strict=True))
    (tools / "redis-cli").symlink_to(os.environ["GUARD_SERVER"].removesuffix("server") + "cli")
    with Server(tmp_path_factory.mktemp("redis"), "--enable-module-command", "local") as server:
        environment = {
            "PATH": f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "GUARD_URL": f"redis://127.0.0.1:{server.port}",
            "GUARD_DATABASE_URL": database_url,
        }
        terminal = Terminal(directory, environment)
        yield terminal
        was_cut_short = any("follow" in job for job in terminal.jobs)
        terminal.stop_jobs()
        if was_cut_short:
            terminal.run("guardctl follow --teardown")


def test_the_guide_does_what_it_shows(terminal):
    page = (
        (ROOT / "docs/guide.md").read_text().replace(INSTALLED_MODULE, os.environ["GUARD_MODULE"])
    )
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"python", "console"}
    for language, text in blocks:
        if language == "python":
            with (terminal.directory / "shop.py").open("a") as shop:
                shop.write(text)
            continue
        for step in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            terminal.enter(*step.split("\n", 1))
