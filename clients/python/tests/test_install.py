"""The package installs outside the checkout, and runs its example."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel(directory):
    run(sys.executable, "-m", "build", "--outdir", directory, PACKAGE, cwd=directory)
    # Once on the oldest driver that is supported. Neither has hiredis.
    return [*directory.glob("*.whl"), "redis==6.0.0"]


def git_url(directory):
    """Of a copy, so that what is not yet committed is tested too."""
    repository = directory / "repository"
    unwanted = shutil.ignore_patterns(".*", "target", "__pycache__")
    shutil.copytree(PACKAGE, repository / "clients/python", ignore=unwanted)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Copy"]:
        run(*git, *command, cwd=repository)
    return [f"git+{repository.as_uri()}#subdirectory=clients/python"]


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_package_runs_the_example(server, tmp_path, source):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", python, "install", *source(tmp_path), cwd=tmp_path)
    shutil.copy(PACKAGE / "example.py", tmp_path)
    output = run(python, "example.py", f"redis://127.0.0.1:{server.port}", cwd=tmp_path)
    assert output.splitlines() == [
        "querying product 7",
        "100 callers got Product(id=7, price=Decimal('19.90'))",
        "querying product 7",
        "now it is Product(id=7, price=Decimal('14.90'))",
    ]
    assert list(tmp_path.glob("venv/lib/*/site-packages/redis_guard/py.typed"))
