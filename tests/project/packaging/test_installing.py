"""Layby as users get it: built, installed in another environment, and run away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.fleet import ROOT
from tests.support.servers import program

FOLDERS = ("checkpoints", "broker_config", "control", "workers", "layby")


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {
        Path(parent, name).relative_to(folder)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    }


@pytest.fixture
def checkout(tmp_path):
    """A copy, so that changes that are not committed yet are tested too."""
    copy = tmp_path / "checkout"
    for folder in (*FOLDERS, "tests", "scripts"):
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for file in ("pyproject.toml", ".gitignore", "README.md", "LICENSE", "CHANGELOG.md"):
        shutil.copy(ROOT / file, copy)
    return copy


def wheel(checkout, *options):
    """With no option, `build` makes the sdist, and the wheel from that."""
    run(sys.executable, "-m", "build", "--no-isolation", *options, cwd=checkout)
    [built] = checkout.glob("dist/*.whl")
    return built


def built_wheel(checkout):
    return wheel(checkout, "--wheel")


def wheel_from_the_sdist(checkout):
    return wheel(checkout)


def git_url(checkout):
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *arguments, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [built_wheel, wheel_from_the_sdist, git_url])
def test_only_layby_is_installed_with_all_of_its_files_and_its_demo_runs(package, checkout, tmp_path):
    home, work = tmp_path / "environment", tmp_path / "work"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    # This adds the dependencies but not the checkout, since Python reads no .pth file in a folder added this way.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    run(home / "bin/python", "-m", "pip", "install", "--ignore-installed", *offline, package(checkout), cwd=tmp_path)

    installed = files_in(packages / "layby")
    assert {each.name for each in packages.iterdir() if each.suffix not in (".pth", ".dist-info")} == {"layby"}
    assert installed == files_in(checkout / "layby")
    assert {".lua", ".sql", ".typed"} <= {each.suffix for each in installed}

    shutil.rmtree(checkout)
    work.mkdir()
    (work / "only.py").write_text("def f():\n    unused = 1\n")
    found = run(home / "bin/python", "-c", "import layby.workers as w; print(w.__file__)", cwd=work)
    assert Path(found.strip()).is_relative_to(packages)
    said = run(home / "bin/layby", "demo", ".", cwd=work)
    assert "only.py:2  f() sets unused and never reads it" in said
    assert said.endswith("Every guarantee held: 11 steps run, 0 lost, 0 repeated.\n")
    assert [each.name for each in work.iterdir()] == ["only.py"]
