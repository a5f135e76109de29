"""Which files a tool can reach, on every kind of kernel."""

import os
import tempfile
from pathlib import Path

import pytest

from protocol.config import sandbox
from protocol.system import paths
from support.hosted import Machine
from toolhost.sandbox.fs_view import FsView
from toolhost.sandbox.grants import SandboxSpec, collect_grants
from toolhost.scratch import ScratchDirs

TRUST = "from protocol.config import sandbox; sandbox.trust('.')"


def test_the_defaults(anywhere):
    secret = anywhere.put(anywhere.home / ".ssh/id", "secret")
    keys = anywhere.put(anywhere.config / "backends.conf", "secret")
    allowed = ["touch new", "mktemp -d", "echo > /dev/null", "echo > /dev/stderr", "cat <(echo)", "ls /etc"]
    allowed += ["cat /etc/passwd /etc/resolv.conf ~/.gitconfig", "touch $XDG_CACHE_HOME/x"]
    denied = [f"cat {secret}", f"cat {keys}", "ls ~", "touch ~/new", f"rm {secret}", f"ln {secret} hard"]
    denied += [f"ln -s {secret} soft; cat soft", f"touch {anywhere.root}/new", "ls /tmp", "ls $TMPDIR/.."]
    denied += ["head -c1 /etc/shadow", "mknod null c 1 3", "echo >> $(command -v ollie-9p)"]
    assert anywhere.possible(*allowed, *denied) == allowed


def test_a_home_inside_a_system_directory_is_closed_too(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/usr/share")  # It is only looked at.
    for name in (*paths.XDG_DEFAULTS, "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    project = str(tmp_path / "project")
    grants = collect_grants(SandboxSpec(project, sandbox.shipped(), ScratchDirs(project, project, project)), FsView())
    assert grants.can_read("/usr/bin/env") and not grants.can_read("/usr/share/.ssh/id")


def test_the_file_tools_know_tmpdir_by_name(host):
    host.call("file_write", {"path": "$TMPDIR/new/note", "content": "kept"})
    assert host.ok("cat $TMPDIR/new/note; ls") == "kept"
    assert host.call("file_grep", {"pattern": "kept", "path": "${TMPDIR}"}).text.endswith("/new/note:1:kept\n")


def test_files_outside_cannot_be_emptied(anywhere):
    readable = anywhere.home / ".gitconfig"
    before = readable.read_text()
    own = "open('own', 'w').truncate(5)"
    attempts = [f"os.truncate('{readable}', 0)", f"os.open('{readable}', os.O_RDONLY | os.O_TRUNC)", own]
    assert anywhere.possible_in_python(*attempts) == [own] and readable.read_text() == before


def test_modes_and_times_outside_stay(with_namespaces):
    assert with_namespaces.possible("chmod 777 ~/.gitconfig", "touch -c ~/.gitconfig", "chmod 755 .") == ["chmod 755 ."]


def test_a_policy_edit_applies_to_the_next_call(anywhere):
    for name in ("ro", "rox", "rw"):
        anywhere.put(anywhere.home / name / "run", "#!/bin/sh\n", 0o755)
    attempts = [f"{verb}~/{name}/run" for name in ("ro", "rox", "rw") for verb in ("cat ", "", "echo >> ")]
    assert anywhere.possible(*attempts) == []
    anywhere.policy("filesystem:\n  ro: [~/ro, ~/absent]\n  rox: [~/rox]\n  rw: [~/rw]\n")
    expected = ["cat ~/ro/run", "cat ~/rox/run", "~/rox/run", "cat ~/rw/run", "echo >> ~/rw/run"]
    assert anywhere.possible(*attempts) == expected


def test_hidden_paths_are_left_out_of_a_readable_directory(anywhere):
    for path in ("notes", "deep/open", "deep/secret", ".config/ollie/backends.conf", ".config/other"):
        anywhere.put(anywhere.home / path, "x")
    anywhere.policy("filesystem:\n  ro: [~]\n  deny: [~/deep/sec*]\n")
    allowed = ["cat ~/notes", "cat ~/deep/open", "cat ~/.config/other", "ls ~", "touch $TMPDIR/x"]
    assert anywhere.possible(*allowed, "cat ~/deep/secret", "cat ~/.config/ollie/backends.conf") == allowed
    anywhere.put(anywhere.home / "deep/second", "x")
    anywhere.put(anywhere.home / "deep/later", "x")
    assert anywhere.possible("cat ~/deep/second", "cat ~/deep/later") == ["cat ~/deep/later"]


def test_deny_holds_inside_the_project(with_namespaces):
    host = with_namespaces
    host.policy("filesystem:\n  deny:\n    - {CWD}/.env\n    - {CWD}/a/b/keys\n")
    host.put(".env", "secret")
    host.put("a/b/keys/one", "secret")
    denied = ["cat .env", "echo > .env", "rm .env", "mv .env e", "ln .env e", "chmod 644 .env"]
    denied += ["cat a/b/keys/one", "ls a/b/keys", "mv a c", "mv a/b a/c", "umount .env"]
    assert host.possible(*denied, "touch a/b/new") == ["touch a/b/new"]
    for _ in range(2):  # As an editor saves. The second file may well get the first one's inode number.
        host.outside("echo secret > new; mv new .env")
    assert host.possible("cat .env") == []


def test_deny_inside_the_project_is_refused_where_it_cannot_hold(without_namespaces):
    without_namespaces.policy("filesystem:\n  deny: ['{CWD}/.env']\n")
    without_namespaces.ok("touch .env")
    result = without_namespaces.sh("cat .env")
    assert result.fatal and "user namespaces" in result.text and "--yolo" in result.text


def test_ollies_directories_stay_hidden_inside_the_project(anywhere):
    anywhere.put(anywhere.config / "backends.conf", "secret")
    anywhere.tool("mine", cmd="true")
    if not anywhere.machine.namespaces:
        assert anywhere.sh("true", cwd=anywhere.config.parent).fatal
        return
    allowed = ["touch other", "cat ollie/tools/mine.meta"]
    denied = ["cat ollie/backends.conf", "touch ollie/sandbox.yaml", "touch ollie/tools/x", "mv ollie o"]
    assert anywhere.possible(*allowed, *denied, cwd=anywhere.config.parent) == allowed
    denied = ["ls ollie", "touch ollie/tmp/x", "echo >> $(command -v ollie-9p)", "mv ollie o"]
    assert anywhere.possible("mktemp", *denied, cwd=anywhere.home / ".cache") == ["mktemp"]
    denied = ["ls share/ollie", "mv share s", "ls state/ollie/run"]
    assert anywhere.possible(*denied, cwd=anywhere.home / ".local") == []


def test_configuration_that_is_linked_into_the_project(anywhere):
    for name in ("backends.conf", "sandbox.yaml", "tools/mine.meta"):
        target = anywhere.put(f"dotfiles/{name}", "{}")
        (anywhere.config / name).parent.mkdir(exist_ok=True)
        (anywhere.config / name).symlink_to(target)
    if not anywhere.machine.namespaces:
        assert anywhere.sh("true").fatal
        return
    denied = ["cat dotfiles/backends.conf", "echo >> dotfiles/sandbox.yaml", "mv dotfiles d"]
    denied += ["rm dotfiles/tools/mine.meta"]
    assert anywhere.possible(*denied, "touch dotfiles/other") == ["touch dotfiles/other"]
    (anywhere.config / "ollie.conf").symlink_to(anywhere.project / "absent")
    assert "remove the link" in anywhere.sh("true").text


def test_a_link_that_leads_to_a_hidden_path_cannot_be_swapped(with_namespaces):
    host = with_namespaces
    host.put(host.home / "real.yaml", "")
    (host.project / "hop").symlink_to(host.home / "real.yaml")
    (host.config / "sandbox.yaml").symlink_to(host.project / "hop")
    assert host.possible("rm hop", "ln -sfn other hop", "true") == ["true"]


def test_directories_that_cannot_be_a_project(host):
    for cwd, why in ((host.home, "is your home"), ("/", "contains your home"), (host.config, "Ollie's own")):
        result = host.sh("true", cwd=cwd)
        assert result.fatal and why in result.text and "--yolo" in result.text
        assert host.ok("pwd", cwd=cwd, yolo=True) == str(cwd)


def test_a_project_can_lie_in_shared_memory(anywhere):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chmod(folder, 0o777)
        anywhere.ok("echo x > made", cwd=os.path.realpath(folder))
        assert Path(folder, "made").exists()


@pytest.mark.parametrize("name", ["with space", "st*r [x]", "{HOME}", "é字"])
def test_a_project_can_have_any_name(host, name):
    host.put(f"{name}/.git/config", "")
    assert host.possible("touch x", "echo > .git/config", "touch ../x", cwd=host.project / name) == ["touch x"]


def test_links_that_a_tool_lays_widen_nothing(anywhere):
    anywhere.put(anywhere.home / ".ssh/id", "secret")
    anywhere.policy("filesystem:\n  rw: ['{CWD}/out', '{TMPDIR}/out']\n")
    anywhere.environment = {"PATH": f"{anywhere.project}/bin:/usr/bin:/bin", "VIRTUAL_ENV": f"{anywhere.project}/v"}
    anywhere.ok("for link in bin lib v out $TMPDIR/out; do ln -s ~/.ssh $link; done; mkdir sub .venv")
    anywhere.ok("echo home = ~/.ssh/bin > .venv/pyvenv.cfg")
    for options in ({}, {"read_only": True}, {"cwd": anywhere.project / "sub"}):
        assert anywhere.possible("cat ~/.ssh/id", **options) == []


def test_toolchains_are_open_without_their_credentials(anywhere):
    for path in ("sdk2/bin/cc", "sdk2/lib/libc", ".cargo/bin/cargo"):
        anywhere.put(anywhere.home / path, "#!/bin/sh\n", 0o755)
    for path in ("sdk2/token", ".cargo/credentials.toml", ".npmrc", ".config/git/credentials", "ca.pem"):
        anywhere.put(anywhere.home / path, "x")
    anywhere.environment = {"PATH": f"{anywhere.home}/sdk2/bin:{anywhere.home}:.:/usr/bin:/bin"}
    anywhere.environment["SSL_CERT_FILE"] = f"{anywhere.home}/ca.pem"
    allowed = ["cc", "cat ~/sdk2/lib/libc", "~/.cargo/bin/cargo", "cat ~/ca.pem"]
    denied = ["cat ~/sdk2/token", "cat ~/.cargo/credentials.toml", "cat ~/.npmrc", "touch ~/sdk2/bin/x"]
    assert anywhere.possible(*allowed, *denied, "cat ~/.config/git/credentials") == allowed


def test_a_read_only_agent_writes_nothing_that_a_writer_uses(anywhere):
    anywhere.put("source", "x")
    shared = anywhere.ok("echo $TMPDIR $XDG_CACHE_HOME").split()
    allowed = ["cat source", "mktemp", "touch $XDG_CACHE_HOME/x", "echo > /dev/null"]
    denied = ["echo > source", "touch new", "rm source", *(f"touch {path}/x" for path in shared)]
    assert anywhere.possible(*allowed, *denied, read_only=True) == allowed


def test_sessions_do_not_share_temporary_files(anywhere):
    path = anywhere.ok("mktemp")
    assert anywhere.possible(f"cat {path}") and not anywhere.possible(f"cat {path}", session="another1")


def test_grants_open_paths_to_one_tool(anywhere):
    anywhere.put(anywhere.home / ".local/share/ollie/memory/log", "")
    anywhere.put(anywhere.home / ".local/share/ollie/sessions/journal", "secret")
    command = "cd ~/.local/share/ollie; echo note >> memory/log && cat memory/log sessions/journal"
    anywhere.tool("remember", cmd=command, grants={"rw": ["{XDG_DATA_HOME}/ollie/memory"]})
    text = anywhere.call("remember").text
    assert text.startswith("note\n") and "secret" not in text
    assert anywhere.possible("cat ~/.local/share/ollie/memory/log") == []


def test_a_project_widens_its_sandbox_only_while_trusted(anywhere):
    anywhere.put(anywhere.home / "out/keep", "")
    policy = anywhere.put(".ollie-sandbox.yaml", "filesystem:\n  rw: [~/out]\n")
    assert anywhere.possible("echo > ~/out/x") == []
    anywhere.outside(anywhere.python_command(TRUST))
    assert anywhere.possible("echo > ~/out/x")
    if anywhere.machine.namespaces:
        assert anywhere.possible(f"echo >> {policy}", f"rm {policy}") == []
    anywhere.put(policy, "filesystem:\n  rw: [~/out, ~]\n")
    assert anywhere.possible("echo > ~/out/x") == []


def test_a_broken_policy_stops_all_but_yolo(host):
    host.policy("filesystem:\n  wr: []\n")
    result = host.sh("touch ran")
    assert result.fatal and "sandbox.yaml, line 2" in result.text
    assert host.ok("ls; echo $PAGER $PIP_CACHE_DIR", yolo=True) == "cat"


def test_without_landlock_only_yolo_runs(host_on):
    host = host_on(Machine(abi=0))
    result = host.sh("touch ran")
    assert result.fatal and "Landlock" in result.text and "--yolo" in result.text
    assert host.ok("ls; echo free", yolo=True) == "free"


def test_shutting_a_directory_does_not_hide_what_is_denied_in_it(with_namespaces):
    host = with_namespaces
    host.policy("filesystem:\n  deny: ['{CWD}/a/key*']\n")
    host.put("a/key", "secret")
    for mode in ("0", "300", "600"):
        host.ok(f"chmod {mode} a")
        result = host.sh("chmod 700 a; cat a/key")
        assert result.is_error and "secret" not in result.text
        host.outside("chmod 700 a")
