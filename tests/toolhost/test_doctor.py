import pytest

from protocol.text import parse_rows
from support.hosted import MACHINES, Machine
from toolhost.sandbox import landlock_rules


def findings(host, directory="."):
    command = host.python_command("from toolhost import doctor; doctor.main()")
    return parse_rows(host.outside([*command, str(directory)]))


@pytest.mark.parametrize("machine", [each for each in MACHINES if each.abi in (1, 99)], ids=str)
def test_the_doctor_warns_of_just_what_is_missing(host_on, machine):
    abi = min(machine.abi, landlock_rules.abi_version())
    missing = {"moves": abi < 2, "ports": abi < landlock_rules.PORTS_ABI, "own sockets": abi < landlock_rules.UNIX_ABI}
    missing |= dict.fromkeys(("user namespaces", "git", "file modes", "terminals"), not machine.namespaces)
    found = {subject: level for level, subject, _ in findings(host_on(machine)) if level != "ok"}
    assert found == {subject: "warn" for subject, lacking in missing.items() if lacking}


def test_the_doctor_names_what_is_misconfigured(host_on):
    host = host_on(Machine(abi=0))
    host.policy("\nnetwork: closed")
    host.tool("bad")
    found = {subject: f"{level} {detail}" for level, subject, detail in findings(host)}
    assert found["sandbox"].startswith("fail") and "--yolo" in found["sandbox"]
    assert found["sandbox.yaml"].startswith("fail") and "line 2" in found["sandbox.yaml"]
    assert "nothing to run" in found["tool bad"]


def test_the_doctor_looks_at_the_project(host):
    host.put(".ollie-sandbox.yaml", "env: [TOKEN]")
    assert any("ollie trust" in detail for _, _, detail in findings(host))
    assert any("your home directory" in detail for _, _, detail in findings(host, host.home))


def rust_finding(host, monkeypatch, script, directory="."):
    """Return what the doctor says of Rust when `rust-analyzer` is this script."""
    program = host.put(host.home / ".cargo/bin/rust-analyzer", script, 0o755)
    monkeypatch.setitem(host.own_environment, "PATH", f"{program.parent}:{host.own_environment['PATH']}")
    return {subject: detail for _, subject, detail in findings(host, directory)}["language server .rs"]


@pytest.mark.parametrize("in_home", [False, True])
def test_a_stub_does_not_count_as_a_language_server(host, monkeypatch, in_home):
    stub = "#!/bin/sh\necho 'error: Unknown binary in toolchain' >&2; exit 1"
    detail = rust_finding(host, monkeypatch, stub, host.home if in_home else host.project)
    assert detail.startswith("none; ") and "Unknown binary" in detail and "rustup component add" in detail


def test_a_server_that_answers_counts_and_is_tried_in_a_read_only_sandbox(host, monkeypatch):
    server = "#!/bin/sh\ntouch ran ~/ran; read header; printf 'Content-Length: 2\\r\\n\\r\\n{}'; exit 1"
    assert rust_finding(host, monkeypatch, server) == "rust-analyzer"
    assert not (host.project / "ran").exists() and not (host.home / "ran").exists()
    assert not list(host.home.glob(".cache/ollie/tmp/*"))


def test_the_doctor_gives_each_limit_with_its_source_and_means(host):
    host.policy("limits: {memory: 1.5 GB, tmp: unlimited}")
    found = {subject: detail for _, subject, detail in findings(host)}
    assert found["memory limit"].startswith("1.5G for each call (set in sandbox.yaml), held by a watchdog")
    assert "the default" in found["processes limit"] and found["tmp limit"].startswith("none")
