"""Ordinary toolchains work in the sandbox, on small projects that need no network."""

import json
import os
import subprocess
import sysconfig
import zipfile

import pytest

from support.hosted import MACHINES, Machine, need

# These programs are slow to start, so they meet only the ends of the range.
ENDS = [Machine(), Machine(abi=4, namespaces=False)]


@pytest.fixture(params=ENDS, ids=str)
def dev_host(host_on, request):
    host = host_on(request.param)
    host.environment["PATH"] = f"{sysconfig.get_path('scripts')}:{host.environment['PATH']}"
    for name in (".npmrc", ".cargo/credentials.toml", ".config/pip/pip.conf", ".config/uv/uv.toml", ".netrc"):
        host.put(host.home / name, "# secret\n")
    return host


def add_to_path(host, program, package):
    host.environment["PATH"] += f":{os.path.dirname(need(program, package))}"


def make_wheel(host):
    files = {
        "tiny.py": "ANSWER = 42\n",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(host.project / "tiny-1-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return "tiny-1-py3-none-any.whl"


def test_process_pools(anywhere):
    # A pool that is left open races with Python 3.11's exit, which then prints a traceback, sandbox or not.
    code = (
        "import concurrent.futures, multiprocessing\n"
        "with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context('fork')) as pool:\n"
        "    print(list(pool.map(abs, [-1, -2])))"
    )
    assert anywhere.ok(f'{anywhere.python} -IS -c "{code}"') == "[1, 2]"


def test_make_and_a_compiler(anywhere):
    add_to_path(anywhere, "make", "make")
    add_to_path(anywhere, "cc", "gcc")
    anywhere.put("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    assert anywhere.ok("make -s -j2 hello; mkdir out; mv hello out; out/hello") == "hello"


def test_unpacking_anothers_archive(anywhere):
    anywhere.outside("echo x > f; tar cf a.tar --owner=1234 f; rm f")
    assert anywhere.ok("tar xf a.tar; cat f") == "x"


@pytest.mark.parametrize("machine", [MACHINES[0], ENDS[1]], ids=str)
def test_venv_and_pip(host_on, machine):
    host = host_on(machine)
    host.put(host.home / ".config/pip/pip.conf", "# secret\n")
    host.ok(f"{host.python} -m venv .venv")
    host.ok(f".venv/bin/pip install -q --no-index --disable-pip-version-check {make_wheel(host)}")
    assert host.ok(".venv/bin/python -c 'import tiny; print(tiny.ANSWER)'") == "42"


def test_uv(dev_host):
    dev_host.ok(f"uv venv -q --offline --python {dev_host.python}")
    assert dev_host.ok(f"uv pip install -q --offline --no-index {make_wheel(dev_host)}") == ""
    assert dev_host.ok(".venv/bin/python -c 'import tiny; print(tiny.ANSWER)'") == "42"


def test_pytest(dev_host):
    dev_host.put("test_it.py", "def test_it(tmp_path, capfd):\n    (tmp_path / 'x').write_text('x')\n")
    assert "1 passed" in dev_host.ok("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")


def test_npm(dev_host):
    add_to_path(dev_host, "npm", "npm")
    dev_host.put("package/package.json", json.dumps({"name": "tiny", "version": "1.0.0"}))
    dev_host.put("package/index.js", "console.log(42)")
    dev_host.put("package.json", json.dumps({"scripts": {"test": "node -e \"require('tiny')\""}}))
    dev_host.environment |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    dev_host.ok("tar czf tiny.tgz package; npm install --no-audit --no-fund ./tiny.tgz")
    assert dev_host.ok("npm test --silent") == "42"


def test_cargo(dev_host):
    add_to_path(dev_host, "cargo", "cargo")
    if os.path.isdir(rustup := os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))):
        dev_host.environment["RUSTUP_HOME"] = rustup
    dev_host.put(dev_host.home / ".cargo/config.toml", "[alias]\ngo = 'run -q --offline'\n")
    dev_host.put("Cargo.toml", '[package]\nname = "tiny"\nversion = "1.0.0"\nedition = "2018"\n')
    dev_host.put("src/main.rs", 'fn main() { println!("42"); }')
    assert dev_host.ok("cargo go") == "42"


def test_an_activated_virtualenv_outside_the_project(host):
    subprocess.run([host.python, "-m", "venv", "--without-pip", host.home / "env"], check=True)
    host.environment = {"PATH": f"{host.home}/env/bin:/usr/bin:/bin", "VIRTUAL_ENV": f"{host.home}/env"}
    assert host.ok("python -c 'import sys; print(sys.prefix)'") == f"{host.home}/env"
