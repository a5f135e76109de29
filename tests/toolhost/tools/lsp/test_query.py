"""A server that knows only part of the project is brought to know the rest."""

import sys
from pathlib import Path

from support import hosted

AT = {"path": "a.x", "line": 1, "column": 5}


def install(host, argument="", more=""):
    script = host.put(host.config / "tools/s.py", Path(hosted.__file__).with_name("partial_server.py").read_text())
    section = f"[s]\ncommand = {sys.executable} -IS {script} {argument}\nfiles = .x\nwatch = build\n"
    host.put(host.config / "tools/language-servers.conf", f"{section}open_mentions = true\n{more}")
    host.put("a.x", "def hop\n")


def test_each_package_of_a_monorepo_is_read(host):
    install(host)
    for package in ("one", "two"):
        host.put(f"{package}/build", "")
        for number in range(10):
            host.put(f"{package}/{number}.x", "use hop\n")
    assert host.call("lsp_references", AT).text.count("use hop") == 20


def test_until_its_log_says_that_it_has_an_index_it_is_shown_every_mention(host):
    install(host, "busy", "indexed_when = Found\n")
    for number in range(20):
        host.put(f"{number}.x", "use hop\n")
    assert "Renamed in 21 files" in host.call("lsp_rename", AT | {"new_name": "skip"}).text


def test_a_rename_at_a_use_makes_an_alias_only_of_a_name_from_a_library(host):
    install(host)
    user = host.put("b.x", "use hop\n")
    assert "Renamed in 2 files" in host.call("lsp_rename", AT | {"path": "b.x", "new_name": "skip"}).text
    assert user.read_text() == "use skip\n"

    library = host.put("node_modules/c.x", "\ufeffdef hop\n")
    host.put("b.x", "use hop\n")
    assert "Renamed in 1 file" in host.call("lsp_rename", AT | {"path": "b.x", "new_name": "skip"}).text
    assert (user.read_text(), library.read_text()) == ("use hop as skip\n", "\ufeffdef hop\n")


def test_diagnostics_that_are_offered_late_are_asked_for(host):
    install(host)
    assert host.call("lsp_diagnostics", {"path": "a.x"}).text == "a.x:1:5: error: as asked\n"
