"""When a server starts and stops, what it may do, and what happens when it misbehaves."""

import os
import signal
import sys
import uuid
from pathlib import Path

from support.hosted import Host, Machine, alive, until
from support.model import call


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def edit(host, old, new):
    result = host.call("file_edit", {"path": "a.x", "old_string": old, "new_string": new})
    assert not result.is_error
    return result.text.partition("\n[")[2]


def diagnostics(host):
    return host.call("lsp_diagnostics", {"path": "a.x"}).text


def test_one_server_stays_warm_comes_back_and_dies_with_the_tool_host(scripted):
    host = Host(Machine(abi=1, namespaces=False))
    try:
        instruct = scripted(host)
        host.put("a.x", "good\n")
        assert edit(host, "good", "bad") == ""
        first = instruct()
        assert instruct(session=str(uuid.uuid4()), agent=str(uuid.uuid4())) == first
        assert instruct(environment=host.environment | {"LC_ALL": "C", "TZ": "UTC"}) == first

        os.kill(int(first), signal.SIGKILL)
        until(lambda: not alive(first))
        assert edit(host, "bad", "bad too") == "", "an edit starts no server"
        second = instruct()
        assert second.isdigit() and second != first

        os.kill(daemon := parent(second), signal.SIGKILL)
        until(lambda: not alive(daemon) and not alive(second))
        third = instruct()
        assert alive(third)
        host.process.kill()
        until(lambda: not alive(third))
    finally:
        host.close()


def test_an_idle_server_is_shut_down(world):
    script = world.put(world.project / "s.py", (Path(__file__).parents[3] / "support/language_server.py").read_text())
    command = f"{sys.executable} -IS {script} 0"
    world.put(world.config / "tools/language-servers.conf", f"[s]\ncommand = {command}\nfiles = .x\n")
    world.put(world.project / "a.x", "pid\n")
    world.limits(idle_seconds=1)
    world.profile("kit", "lsp_hover")
    (pid,) = world.results(world.agent(agent="kit"), call("lsp_hover", path="a.x", line=1, column=1))
    assert pid.strip().isdigit()
    until(lambda: not alive(pid) and not world.processes("lsp.daemon"))
    until(lambda: not list(world.home.glob(".cache/ollie/tmp/kept*")))
    assert (world.project / "heard").read_text() == "shutdown\nexit\n"


def test_a_server_hears_of_each_save_and_of_no_other_text(host, scripted):
    instruct = scripted(host)
    host.put("a.x", "one\n")
    instruct()
    edit(host, "one", "two")
    host.put("a.x", "three\n")
    for _ in range(2):
        host.call("lsp_hover", {"path": "a.x", "line": 1, "column": 1})
    assert (host.project / "heard").read_text() == "textDocument/didSave two\ntextDocument/didSave three\n"


def test_a_server_has_no_right_that_the_call_lacks(host, scripted):
    instruct = scripted(host)
    secret = host.put(host.home / "secret", "s")
    assert instruct(f"read {secret}", yolo=True) == "readable"
    assert instruct(f"read {secret}") == "closed"
    assert instruct("write made") == "writable"
    assert instruct("write made", read_only=True) == "closed"
    assert instruct("$OLLIE_UNAME") == instruct("$OLLIE_ADDR") == "unset"
    assert instruct("$CC", environment=host.environment | {"CC": "mine"}) == "mine" and instruct("$CC") == "unset"

    host.put("order.x", f"read {secret}")
    approved = host.request("lsp_hover", {"path": "order.x", "line": 1, "column": 1})
    approved.approved = {}
    assert host.ask(approved).text.strip() == "closed"

    host.policy('filesystem: {deny: ["{CWD}/.env"]}')
    before = instruct()
    host.put(".env", "s")
    assert instruct("read .env") == "closed"
    until(lambda: not alive(before))

    host.project.rename(host.root / "former")
    assert instruct("read order.x", yolo=True) == "readable" and instruct("read .env", yolo=True) == "closed"


def test_a_misbehaving_server_is_bounded_and_replaced(host, scripted):
    instruct = scripted(host)
    assert "exited, and its last words were: out of cheese" in instruct("crash")
    assert "not the Language Server Protocol" in instruct("babble")
    assert "makes no sense" in instruct("nonsense")
    assert "flooded" in instruct("flood")
    assert "does not offer documentSymbol" in host.call("lsp_symbols", {"path": "order.x"}).text
    assert instruct().isdigit()
    assert "did not answer in 0.5 s" in scripted(host, timeout=0.5)("hang")
    assert scripted(host)().isdigit()


def test_an_edit_tells_of_new_errors_alone(host, scripted):
    scripted(host)
    host.put("a.x", "bad old\ngood\n")
    assert diagnostics(host) == "a.x:1:1: error: bad old\n"
    report = edit(host, "bad old\ngood", "\nbad old\nbad new")
    assert report == "scripted finds new errors:]\na.x:3:1: error: bad new\n"
    assert "no new errors" in edit(host, "bad new", "good")
    host.put("c.x", "good\n")
    rewrite = {"language": "yaml", "query": "(string_scalar) @x", "capture": "x", "replacement": "bad word"}
    assert host.call("code_rewrite", {"path": "c.x", **rewrite}).text.endswith("c.x:1:1: error: bad word\n")
    written = host.call("file_write", {"path": "b.x", "content": "bad start\n"}).text
    assert written.endswith("new errors:]\nb.x:1:1: error: bad start\n")
    assert "scripted" not in host.call("file_write", {"path": "notes.txt", "content": "bad\n"}).text


def test_an_edit_tells_of_a_file_that_another_tool_has_just_changed(host, scripted):
    scripted(host)
    host.put("b.x", "good\n")
    assert host.call("lsp_diagnostics", {"path": "b.x"}).text.startswith("No errors")
    host.put("b.x", "bad now\n")
    assert "b.x:1:1: error: bad now" in host.call("file_write", {"path": "c.x", "content": "good\n"}).text


def test_a_slow_server_never_shows_a_fixed_error(host, scripted):
    scripted(host, delay=2)
    host.put("a.x", "bad one\n")
    host.call("lsp_hover", {"path": "a.x", "line": 1, "column": 1})
    host.put("a.x", "good\n")  # The report on `bad one` is still on its way.
    assert diagnostics(host).startswith("No errors")


def test_an_edit_does_not_wait_for_a_slower_one(host, scripted):
    instruct = scripted(host, delay=600)
    host.put("a.x", "bad one\n")
    instruct()
    assert "pending" in edit(host, "bad one", "good")


def test_bad_input_names_the_remedy(host):
    def error_of(name="lsp_hover", **arguments):
        result = host.call(name, {"path": "a.php", "line": 1, "column": 1} | arguments)
        assert result.is_error and "Traceback" not in result.text
        return result.text

    host.put("a.php", "<?php\n")
    assert "npm install -g intelephense" in error_of()
    assert "language-servers.conf" in error_of(path="a.zig")
    assert "is a directory" in error_of(path=".")
    assert "count from 1" in error_of(line=0)
    assert "is not a name" in error_of("lsp_rename", new_name="two words")
    host.put(host.config / "tools/language-servers.conf", "\ufeff[Intelephense]\r\n# Mine\r\nCommand = false\r\n")
    assert "the file has 1 line" in error_of(line=9)
    assert "line 1 has 5 characters" in error_of(column=9)
    assert "No such file" in error_of(path="b.php")
    assert "intelephense exited" in error_of() and "npm install" in error_of()
    host.put(host.config / "tools/language-servers.conf", "[mine]\ncommand = x\nfiles = .x\nsettings = [")
    assert "line 4: settings must be a JSON object" in error_of()


def test_the_doctor_lists_the_servers(host, scripted):
    scripted(host)
    found = host.outside(host.python_command("from toolhost import doctor; doctor.main()"))
    assert "language server .x\tscripted" in found and "install intelephense (npm" in found
