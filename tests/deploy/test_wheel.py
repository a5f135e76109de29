"""What users install is not the checkout that the other tests run."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from protocol import __version__
from support.hosted import need
from support.model import Held, call, shell

CHECKOUT = Path(__file__).parents[2]


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source archive, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-I", "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_packages_and_their_resources(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    packages = {"protocol", "actors", "gateway9p", "toolhost"}
    assert {name.split("/")[0] for name in names} == {*packages, "_ollie.py", f"ollie-{__version__}.dist-info"}
    assert not [name for name in names if "__pycache__" in name]
    for folder in ("data", "deploy"):
        for path in (CHECKOUT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                assert f"protocol/shipped/{path.relative_to(CHECKOUT)}" in names


def pip(python, *words):
    run(sys.executable, "-m", "uv", "pip", *words, "--offline", "--no-cache", "-p", python)


@pytest.fixture
def python(world, wheel):
    """The interpreter of an environment with the wheel in it, which is on the world's PATH."""
    environment = world.root / "an environment"
    python = environment / "bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    pip(python, "install", "--no-deps", wheel)
    # The dependencies are borrowed, so no network is needed. A path named here has no .pth file read.
    world.put(next(environment.glob("lib/*/site-packages")) / "borrowed.pth", sysconfig.get_path("purelib"))
    world.env |= {"PATH": f"{environment}/bin:/usr/bin:/bin", "PYTHONPATH": "."}
    return python


def test_a_job_waits_out_a_reinstallation(world, wheel, python):
    held = Held(call("file_glob", pattern="*.txt"))
    prompt = world.model.script(shell("touch a.txt"), held, shell("ollie-9p read version"), "Done.")
    job = world.spawn("ollie", "run", prompt)
    assert held.reached.wait(30)
    pip(python, "uninstall", "ollie")
    held.release()
    assert "Ollie's own files are missing" in next(line for line in job.stderr if line.startswith("waiting"))
    pip(python, "install", "--no-deps", wheel)
    assert job.stdout.read() == "Done.\n"
    assert world.model.results(prompt)[1:] == ["a.txt\n", f"{__version__}\n"]


def test_the_installed_wheel_runs_a_sandboxed_job(world, python):
    for name in ("protocol", "actors", "gateway9p", "toolhost"):
        world.put(world.project / name / "__init__.py", "raise SystemExit('imported from the project')")
    secret = world.put(world.home / "secret", "hidden")

    prompt = world.model.script(call("file_write", path="a", content="made"), shell(f"cat a {secret}"), "Done.")
    done = world.ollie("run", prompt)
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    output = world.model.results(prompt)[1]
    assert "made" in output and "hidden" not in output
    assert world.command("ollie-9p", "read", "version").stdout.strip() == __version__
    assert world.processes(f"{python} -I -m actors.supervisor")


def test_systemd_accepts_the_unit(tmp_path):
    unit = (CHECKOUT / "deploy/ollie.service").read_text()
    installed = tmp_path / "ollie.service"
    installed.write_text(unit.replace("%h/.local/bin", sysconfig.get_path("scripts")))
    assert "ollie.service" not in run(need("systemd-analyze", "systemd"), "verify", "--man=no", installed)


def test_the_autostart_entry_is_valid():
    assert run(need("desktop-file-validate", "desktop-file-utils"), CHECKOUT / "deploy/ollie.desktop") == ""
