"""The tools against clangd, gopls and pylsp, in the sandbox."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.hosted import Host, Machine, need
from support.model import call
from support.sshd import Sshd
from support.world import eventually

PROJECTS = {
    "clangd": {
        "a.h": "int hop(int n); /* é\udcff */\n",
        "b.c": '#include "a.h"\n/* 😀😀😀😀 */ int main(void) { return hop(1); }\n',
        "c.c": '#include "a.h"\nint leap(void) { return hop(2); }\n',
    },
    "gopls": {
        "a.go": "package main; func hop(n int) int { return n }\n",
        "b.go": "package main\n/* 😀😀😀😀 */ func main() { println(hop(1)) }\n",
        "c.go": "package main\nfunc Leap() int { return hop(2) }\n",
        "go.mod": "module m\n\ngo 1.18\n",
    },
    "pylsp": {
        "a.py": "def hop(n):\n    return n\n",
        "b.py": 'from a import hop\nprint("😀😀😀😀😀😀😀😀", hop(1))\n',
        "c.py": "import a\nleap = a.hop(2)\n",
    },
}


@pytest.fixture
def own_host():
    """A tool host whose servers end with the test, on a machine where tools cannot make a Unix socket."""
    host = Host(Machine(abi=4))
    yield host
    host.close()


def use(host, name, **arguments):
    result = host.call(name, arguments)
    assert not result.is_error, result.text
    return result.text.strip()


def wait_for_diagnostics(host, path):
    """Ask until the diagnostics are no longer pending, as they may be on a loaded machine."""
    return eventually(lambda: "pending" not in (text := use(host, "lsp_diagnostics", path=path)) and text, 90)


def edit_in_time(host, path, old, new, affected):
    """Return the result of an edit whose diagnostics came in time, which on a loaded machine may take several tries.

    Before each try the file is put back, and the server has reported on the `affected` file as it was.
    """
    file = host.project / path
    original = file.read_bytes()

    def attempt():
        if file.read_bytes() != original:
            file.write_bytes(original)
            wait_for_diagnostics(host, path)
        assert ": error: " not in wait_for_diagnostics(host, affected)
        result = use(host, "file_edit", path=path, old_string=old, new_string=new)
        return "pending" not in result and result

    return eventually(attempt, 90)


@pytest.mark.parametrize("server", PROJECTS)
def test_every_tool(own_host, server):
    host = own_host
    files = PROJECTS[server]
    for program in ("gopls", "go") if server == "gopls" else (server,):
        host.environment["PATH"] += ":" + os.path.dirname(need(program, program))
    defining, using, late = list(files)[:3]
    saved = {name: text.encode(errors="surrogateescape") for name, text in files.items()}
    saved[defining] = b"\xef\xbb\xbf" + saved[defining].replace(b"\n", b"\r\n")
    saved[using] = saved[using].replace(b"\n", b"\r\n", 1)
    for name, data in saved.items():
        (host.project / name.replace(late, "later")).write_bytes(data)
    column = files[using].split("\n")[1].index("hop(") + 1
    at = {"path": using, "line": 2, "column": column}
    definition = f"{defining}:1:{files[defining].index('hop') + 1}: "

    assert use(host, "lsp_definition", **at).startswith(definition)
    assert "hop(" in use(host, "lsp_hover", **at)
    assert "hop" in use(host, "lsp_completion", **at | {"column": column + 2})
    assert "function hop" in use(host, "lsp_symbols", path=defining)

    host.ok(f"cp later {late}; cp later gone-{late}; sed -i s/eap/urch/ gone-{late}")
    found = use(host, "lsp_references", **at)
    assert f"{using}:2:{column}: " in found and f"\n{late}:2:" in found and f"gone-{late}:2:" in found
    host.ok(f"rm gone-{late}")
    assert "gone" not in use(host, "lsp_references", **at)

    assert ": error: " not in wait_for_diagnostics(host, using)
    broken = edit_in_time(host, using, "hop(1)", "hop(zzz)", affected=using)
    error = f"{using}:2:{column + 4}: error: "
    assert f"[{server} finds new errors:]\n{error}" in broken
    assert error in wait_for_diagnostics(host, using)
    host.ok(f"sed -i s/zzz/1/ {using}")
    assert ": error: " not in wait_for_diagnostics(host, using)

    (host.project / late).chmod(0o444)
    refused = host.call("lsp_rename", at | {"new_name": "skip"})
    assert refused.is_error and "nothing was renamed" in refused.text and "read-only" in refused.text
    assert {name: (host.project / name).read_bytes() for name in saved} == saved
    (host.project / late).chmod(0o755)
    assert "Renamed in 3 files" in use(host, "lsp_rename", **at, new_name="skip")
    for name, data in saved.items():
        assert (host.project / name).read_bytes() == data.replace(b"hop", b"skip")
    assert (host.project / late).stat().st_mode & 0o777 == 0o755
    assert use(host, "lsp_definition", **at).startswith(definition)


def test_an_edit_to_a_header_shows_in_the_files_that_use_it(own_host):
    host = own_host
    host.environment["PATH"] += ":" + os.path.dirname(need("clangd", "clangd"))
    host.put("a.h", "extern int hop;\n")
    host.put("b.c", '#include "a.h"\nint main(void) { return hop; }\n')
    assert wait_for_diagnostics(host, "b.c").startswith("No errors")

    def edit_header():
        """Other files get only a second for their check, so a loaded machine may need several tries."""
        host.put("a.h", "extern int hop;\n")
        return edit_in_time(host, "a.h", "hop", "hip", affected="b.c")

    eventually(lambda: "[clangd finds new errors:]\nb.c:2:25: error: " in edit_header(), 90)
    assert "b.c:2:25: error: " in wait_for_diagnostics(host, "b.c")
    host.ok("echo 'extern int hop;' > a.h")
    assert wait_for_diagnostics(host, "b.c").startswith("No errors")


def test_c_beside_cpp_without_build_files(own_host):
    host = own_host
    host.environment["PATH"] += ":" + os.path.dirname(need("clangd", "clangd"))
    host.put("x.cpp", "#include <stdio.h>\nstruct S { int v; };\nint f(S s) { return s.; }\n")
    first = use(host, "lsp_completion", path="x.cpp", line=3, column=23)
    assert "v: int" in first and "return" not in first

    files = {"a.h": "int hop(void);\n", "a.c": '#include "a.h"\nint hop(void) { return 1; }\n'}
    paths = [host.put(name, text) for name, text in files.items()]
    refused = host.call("lsp_rename", {"path": "a.c", "line": 2, "column": 5, "new_name": "skip"})
    assert refused.is_error and "would leave the declaration in a.h as it is" in refused.text
    assert [path.read_text() for path in paths] == list(files.values())


def test_python_renames_that_would_break_the_code_are_refused(own_host):
    host = own_host
    host.environment["PATH"] += ":" + os.path.dirname(need("pylsp", "pylsp"))
    host.project /= "inner"
    host.put("bare/hop.py", "def hop(): pass\n")
    main = host.put("main.py", text := "from bare.hop import hop\nlen(hop)\n")
    host.outside("git init -q ..")

    def rename(column, name, line=1):
        return host.call("lsp_rename", {"path": "main.py", "line": line, "column": column, "new_name": name}).text

    assert "`bare` is a module" in rename(6, "skip") and "`hop` is a module" in rename(11, "skip")
    assert "cannot be a name" in rename(22, "class") and "cannot be a name" in rename(22, "a-b")
    assert "leave the declaration" in rename(1, "skip", line=2)
    assert main.read_text() == text
    main.write_text(text + "from bare.hop import hop as leap\nleap()\n")
    assert "is an alias" in rename(1, "skip", line=4)
    assert (host.project / "bare/hop.py").read_text() == "def hop(): pass\n"
    main.write_text(text)
    assert "Uses above the working directory" in rename(22, "skip")
    assert main.read_text() == "from bare.hop import skip\nlen(skip)\n"


def test_a_python_rename_reaches_every_use_or_changes_nothing(own_host):
    host = own_host
    host.environment["PATH"] += ":" + os.path.dirname(need("pylsp", "pylsp"))
    files = {
        "pyproject.toml": "",
        "src/pkg/__init__.py": "",
        "src/pkg/utils.py": "def hop(far):\n    return far\n",
        "src/pkg/sibling.py": "from .utils import hop\r\nprint('é', hop(far=1))\r\n",
        "tests/test_it.py": "import pkg.utils as u\nu.hop(1)\n",
        # jedi stops searching after 30 files.
        **{f"src/pkg/m{n}.py": "from pkg.utils import hop\n" for n in range(31)},
    }
    paths = {host.put(name, text): text for name, text in files.items()}
    unrelated = host.put("other.py", own := "def hop(far): pass\nhop(far=1)  # utils.hop\n")
    at = {"path": "src/pkg/utils.py", "line": 1, "column": 5}

    blind = host.put("blind.py", "from elsewhere.utils import hop\n")
    for start in (at, {"path": "blind.py", "line": 1, "column": 29}):
        refused = host.call("lsp_rename", start | {"new_name": "go"}).text
        assert "nothing was renamed" in refused and "blind.py:1:29" in refused
    assert all(path.read_bytes().decode() == text for path, text in paths.items())

    blind.unlink()
    assert "Renamed in 34 files" in use(host, "lsp_rename", **at, new_name="go")
    assert "Renamed in 2 files" in use(host, "lsp_rename", **at | {"column": 8}, new_name="near")
    for path, text in paths.items():
        assert path.read_bytes().decode() == text.replace("hop", "go").replace("far", "near")
    assert unrelated.read_text() == own


def test_undo_takes_back_a_rename_and_clangd_leaves_nothing_for_git(world):
    world.env["PATH"] += ":" + os.path.dirname(need("clangd", "clangd"))
    world.put(world.project / "include/a.h", "int hop(void);\n")
    sources = ["a.c", "b.c"]
    for name in sources:
        world.put(world.project / name, f'#include "a.h"\nint {name[0]}(void) {{ return hop(); }}\n')
    commands = [{"directory": str(world.project), "file": f, "command": f"cc -Iinclude -c {f}"} for f in sources]
    world.put(world.project / "compile_commands.json", json.dumps(commands))
    world.command("sh", "-c", "git init -q && git add -A")
    agent = world.agent()
    (renamed,) = world.results(agent, call("lsp_rename", path="a.c", line=2, column=22, new_name="skip"))
    assert "Renamed in 3 files" in renamed
    assert "Put back 3 files" in world.rdwr(f"{agent}/ctl", "undo")
    assert (world.project / ".cache/clangd/index").is_dir()
    assert world.command("git", "ls-files", "--modified", "--others", "--exclude-standard").stdout == ""
    (found,) = world.results(agent, call("lsp_references", path="b.c", line=2, column=22))
    assert found.count("hop(") == 3
    world.stop()
    assert not world.processes()


def test_by_hand(tmp_path):
    need("clangd", "clangd")
    (tmp_path / "a.c").write_text("int hop;\n")
    tool = shutil.which("ollie-tool", path=os.path.dirname(sys.executable))
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        [tool, "lsp_symbols"], input=b'{"path": "a.c"}', cwd=tmp_path, env=environment, capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"a.c:1:5: variable hop int\n", b"")


def test_in_a_remote_session_with_the_users_own_server(world):
    far = Sshd(world)
    clangd = need("clangd", "clangd")
    world.put(world.config / "tools/language-servers.conf", f"[mine]\ncommand = {clangd}\nfiles = .c\n")
    source = world.put(far.project / "a.c", "int hop;\nint main(void) { return hop; }\n")
    world.profile("kit", "lsp_rename", "lsp_hover")
    at = {"path": "a.c", "line": 2, "column": 25}
    steps = call("lsp_rename", **at, new_name="skip"), call("lsp_rename", **at, new_name="main")
    renamed, clash = world.results(far.agent(agent="kit"), *steps)
    assert "Renamed in 1 file" in renamed and clash.startswith("mine declines")
    assert source.read_text() == "int skip;\nint main(void) { return skip; }\n"
