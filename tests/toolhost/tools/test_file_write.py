import os
import signal
import stat
import subprocess

import pytest


@pytest.fixture(params=["file_write", "file_edit"])
def change(request, project):
    """Turns a file that holds `old` into one that holds `new`, with either tool."""

    def call(path, new="new"):
        return project.call(request.param, path=path, content=new, old_string="old", new_string=new)

    return call


def test_a_new_file_gets_its_folders_and_a_short_diff(project):
    text = "line\r\n" * 1000
    project.after("import os; os.umask(0o027)")
    output = project.ok("file_write", path="a/b/c", content=text)
    made = project.root / "a/b/c"
    assert made.read_bytes() == text.encode() and stat.S_IMODE(made.stat().st_mode) == 0o640
    assert output.startswith("--- /dev/null\n+++ a/b/c\n@@ -0,0 +1,1000 @@\n+line\n")
    assert output.endswith("[990 more lines added]\n")


@pytest.mark.parametrize(
    ("before", "content", "after", "note"),
    [
        (b"a\r\n", "b\nc\n", b"b\r\nc\r\n", "CRLF"),
        (b"a\r\n", "b\r\nc\n", b"b\r\nc\n", "+c"),
        (b"\xef\xbb\xbfa", "\ufeffb", b"\xef\xbb\xbfb", "byte-order mark"),
        (b"\xff\xfea\0", "b", b"\xff\xfeb\0", "UTF-16"),
        (b"caf\xe9", "thé", b"th\xe9", "Kept the file's encoding"),
        (b"\xe9", "日", "日".encode(), "UTF-8 now"),
        (b"\0\1\r\n", "a\n", b"a\n", "binary"),
        (b"a\n", "a\n", b"a\n", "already"),
        (b"a\n", "a\r\n", b"a\r\n", "only line endings"),
        (b"\xef\xbb\xbfa\n", "", b"", "-a"),
        (b"", "a\ud800", "a\ufffd".encode(), "+a"),
    ],
)
def test_a_rewrite_keeps_the_files_format(forked, before, content, after, note):
    path = forked.put("f", before)
    assert note in forked.ok("file_write", path="f", content=content)
    assert path.read_bytes() == after


@pytest.mark.parametrize(("path", "cause"), [("d", "directory"), ("e/", "directory"), ("d/f/g", "is a file")])
def test_paths_that_cannot_be_files(project, path, cause):
    project.put("d/f")
    assert cause in project.error("file_write", path=path, content="x")


def test_mode_owner_and_attributes_stay(project, change):
    path = project.put("n" * 255, "old")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(0o4755)
    os.setxattr(path, "user.note", b"kept")
    before = path.stat()
    assert change(path.name)[0] == 0
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert os.getxattr(path, "user.note") == b"kept" and path.read_text() == "new"
    assert os.listdir(project.root) == [path.name]


def test_an_owner_that_cannot_be_given_back_stays(project, change):
    path = project.put("f", "old")
    path.chmod(0o666)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    owner = path.stat().st_uid
    project.unprivileged()
    assert change("f")[0] == 0
    assert (path.read_text(), path.stat().st_uid, os.listdir(project.root)) == ("new", owner, ["f"])


@pytest.mark.parametrize("new", ["n", "much longer"])
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_stay_links(project, change, link, new):
    target = project.put("d/target", "old")
    link(target, project.root / "link")
    assert change("link", new)[0] == 0
    assert target.read_text() == new and target.samefile(project.root / "link")


def test_a_dangling_link_gets_its_target(project):
    (project.root / "link").symlink_to("d/target")
    project.ok("file_write", path="link", content="x")
    assert (project.root / "d/target").read_text() == "x"


def test_a_read_only_file_is_refused(project, change):
    path = project.put("f", "old")
    path.chmod(0o444)
    code, output = change("f")
    assert (code, path.read_text()) == (1, "old") and "chmod u+w" in output


def test_a_read_only_directory_allows_changes_but_no_new_file(project, change):
    path = project.put("d/f", "old")
    path.parent.chmod(0o555)
    project.unprivileged()
    assert change("d/f")[0] == 0 and path.read_text() == "new"
    assert "Permission denied" in project.error("file_write", path="d/g", content="x")


def mounted(project, script):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, and unshare from the package util-linux")
    project.under("unshare", "-rm", "sh", "-c", script, "sh")


def test_a_mount_point_is_written_in_place(project, change):
    source = project.put("source", "old")
    project.put("f")
    mounted(project, 'mount --bind source f && "$@"')
    assert change("f")[0] == 0
    assert source.read_text() == "new" and sorted(os.listdir(project.root)) == ["f", "source"]


@pytest.mark.parametrize("prepare", ["true", "ln d/f d/link"])
def test_a_full_disk_changes_nothing(project, change, prepare):
    (project.root / "d").mkdir()
    setup = f"mount -t tmpfs -o size=16k none d && printf old > d/f && {prepare}"
    mounted(project, f'{setup} && "$@"; cat d/f; echo; ls -A d | grep -v link')
    output = change("d/f", "x" * 100_000)[1]
    assert "No space left" in output and output.endswith("\nold\nf\n")


def test_a_failed_creation_leaves_nothing(project):
    project.under("prlimit", "--fsize=1000")
    assert "nothing was changed" in project.error("file_write", path="a/b/c", content="x" * 5000)
    assert os.listdir(project.root) == []


def test_a_kill_in_mid_write_leaves_the_old_file_alone(project, change):
    path = project.put("f", "old")
    project.after(
        "import resource, signal\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    )
    assert change("f", "x" * 100_000)[0] == -signal.SIGXFSZ
    assert path.read_text() == "old" and os.listdir(project.root) == ["f"]


def test_under_landlock_the_rename_works_and_a_denial_is_named(project, change):
    path, outside = project.put("f", "old"), project.put("../home/f", "old")
    inode = path.stat().st_ino
    project.after(
        "import landlock, toolhost.tools\n"
        "toolhost.tools.preload()\n"
        "rules = landlock.Ruleset()\n"
        "rules.allow('.')\n"
        "rules.apply()"
    )
    assert change("f")[0] == 0
    assert path.read_text() == "new" and path.stat().st_ino != inode
    assert "Permission denied" in change("~/f")[1] and outside.read_text() == "old"
