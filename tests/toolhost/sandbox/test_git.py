"""Git works in the sandbox, and a tool cannot make the owner's git run code."""

import pytest

from support.hosted import need

INIT = "git init -q -b main .; echo one > file; git add file; git commit -qm one"
COMMIT = "echo two >> file; git commit -qam two; git log --format=%s -1"


@pytest.fixture(autouse=True)
def git():
    need("git", "git")


def test_everyday_git_waits_for_nobody(anywhere):
    anywhere.put(anywhere.home / ".gitconfig", '[include]\n\tpath = "more config" ; why\n[core]\nexcludesFile=~/skip')
    anywhere.put(anywhere.home / "more config", "[user]\nname = Included\nemail = i@example.invalid\n")
    anywhere.put(anywhere.home / "skip", "*.log\n")
    anywhere.put(anywhere.home / ".config/git/credentials", "secret")
    anywhere.ok(INIT)
    anywhere.ok(f"git checkout -qb side; {COMMIT}; git checkout -q main; git merge --no-ff side; git gc -q")
    assert anywhere.ok("touch a.log; git status --short; git log -1 --format=%an") == "Included"
    assert "empty commit message" in anywhere.sh("echo three >> file; git commit -a").text


def test_hooks_and_configuration_are_read_only_from_the_next_call(with_namespaces):
    host = with_namespaces
    host.ok(f"{INIT}; git config core.hooksPath hooks; git config include.path ../shared")
    host.outside("mkdir hooks; touch shared check; ln -s ../../check .git/hooks/pre-push")
    denied = ["touch .git/hooks/pre-commit", "git config core.fsmonitor evil", "echo >> .git/config", "mv .git g"]
    denied += ["mv .git/hooks .git/h", "rm .git/config", "touch hooks/pre-commit", "echo >> shared"]
    assert host.possible(*denied) == []
    assert host.possible("echo >> check", "rm check") == []
    host.outside("git config user.name One; git config user.name Two")
    assert host.possible(*denied) == []
    assert host.ok(COMMIT) == "two"


def test_what_no_mount_can_cover_is_quarantined(with_namespaces):
    host = with_namespaces
    host.outside(f"{INIT}; git config extensions.worktreeConfig true; rm -r .git/hooks")
    result = host.sh("echo ../evil > .git/commondir; touch .git/config.worktree; ln -s ../evil .git/hooks")
    assert result.is_error and "renamed" in result.text
    assert not {"commondir", "config.worktree", "hooks"} & {p.name for p in (host.project / ".git").iterdir()}
    assert host.outside("git rev-parse --git-common-dir") == ".git\n"


def test_the_owner_can_open_a_protected_path(host):
    host.outside(INIT)
    host.policy("filesystem:\n  rwx: ['{CWD}/.git/hooks']\n")
    assert host.possible("touch .git/hooks/x", "echo >> .git/config") == ["touch .git/hooks/x"]


def test_submodules(with_namespaces):
    host = with_namespaces
    add = "git -c protocol.file.allow=always submodule -q add ../library deps/lib"
    host.outside(f"(mkdir ../library; cd ../library; {INIT}); {INIT}; {add}")
    module = ".git/modules/deps/lib"
    denied = [f"echo >> {module}/config", f"touch {module}/hooks/x", "echo > deps/lib/.git", "mv .git/modules .git/m"]
    assert host.possible(*denied) == []
    assert host.ok(COMMIT, cwd=host.project / "deps/lib") == "two"


def test_a_linked_worktree(anywhere):
    anywhere.outside(f"{INIT}; git worktree add -q ../linked")
    linked, common = anywhere.root / "linked", anywhere.project / ".git"
    assert anywhere.ok(COMMIT, cwd=linked) == "two"
    assert anywhere.possible(f"cat {anywhere.project}/file", cwd=linked) == []
    assert anywhere.possible("git log", "git tag t", cwd=linked, read_only=True) == ["git log"]
    if anywhere.machine.namespaces:
        denied = ["echo > .git", f"touch {common}/hooks/x", f"echo > {common}/worktrees/linked/commondir"]
        assert anywhere.possible(*denied, cwd=linked) == []
        assert anywhere.possible(*denied[1:]) == []


def test_a_forged_pointer_opens_no_other_repository(anywhere):
    anywhere.outside(f"mkdir ../private; cd ../private; {INIT}; git worktree add -q ../linked")
    private = anywhere.root / "private/.git"
    fake = f"mkdir -p worktrees/w; echo $PWD/.git > worktrees/w/gitdir; echo {private} > worktrees/w/commondir"
    for number, forgery in enumerate(
        [
            f"echo gitdir: {private} > .git",
            f"echo gitdir: {private}/worktrees/linked > .git",
            f"ln -s {private} .git",
            f"ln -s {anywhere.root}/linked/.git .git",
            f"{fake}; echo gitdir: worktrees/w > .git",
        ]
    ):
        cwd = anywhere.put(f"{number}/file", "").parent
        anywhere.ok(forgery, cwd=cwd)
        assert anywhere.possible(f"cat {private}/HEAD", cwd=cwd) == []


def test_a_subdirectory_reads_the_repository_and_commits(anywhere):
    anywhere.outside(f"{INIT}; mkdir sub")
    cwd = anywhere.project / "sub"
    assert anywhere.ok("touch new; git add new; git commit -qm new; git status --short", cwd=cwd) == ""
    assert anywhere.possible("cat ../file", "echo > ../file", cwd=cwd) == ["cat ../file"]


def test_a_subdirectory_does_not_see_what_is_denied_at_the_top(anywhere):
    anywhere.outside(f"{INIT}; mkdir sub; echo secret > .env")
    anywhere.policy("filesystem:\n  deny: ['{CWD}/.env']\n")
    assert anywhere.possible("cat ../file", "cat ../.env", cwd=anywhere.project / "sub") == ["cat ../file"]


def test_a_repository_of_the_whole_home_opens_nothing(host):
    host.outside(f"cd ~; {INIT}; mkdir work")
    assert host.possible("cat ../file", "cat ../.git/HEAD", cwd=host.home / "work") == []


def test_a_gitconfig_in_the_project_names_nothing_readable(host):
    host.put(host.home / "secret", "secret")
    (host.home / ".gitconfig").unlink()
    (host.home / ".gitconfig").symlink_to(host.put("gitconfig", ""))
    host.ok("printf '[include]\\npath = ~/secret\\n' > gitconfig")
    assert host.possible("cat ~/secret") == []


def test_a_worktree_in_tmpdir_can_be_removed_later(host):
    host.outside("git init -q; git commit -q --allow-empty -m first")
    host.ok("git worktree add $TMPDIR/aside")
    assert host.ok("git worktree remove $TMPDIR/aside; git worktree list | wc -l") == "1"


def test_a_worktree_that_cannot_be_removed_is_blamed_on_the_sandbox(host):
    host.outside("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../w")
    for command in ("git worktree remove ../w", "git worktree move ../w moved; echo $?"):
        assert "probably the sandbox" in host.sh(command).text
    assert "sandbox" not in host.sh("git worktree remove nowhere").text
