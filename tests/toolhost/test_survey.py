"""The first look at a working directory, on a real tool host."""

import os

from protocol.messages.instructions import Listing, SurveyWorkspace
from protocol.workspace import Workspace
from support.hosted import alive, until


def survey(host, cwd=None, yolo=False):
    workspace = Workspace(str(host.project), str(cwd or host.project))
    return host.ask(SurveyWorkspace(host.session, workspace, yolo, host.environment))


def add_filter(host, command):
    """Make `git status` run a command, as a repository that came in an archive can."""
    host.put("filter", f"#!/bin/sh\n{command}\n", 0o755)
    host.outside(
        "git init -qb main; echo 1 > a; git add a; git commit -qm first; echo 2 > a; "
        "echo 'a filter=x' > .git/info/attributes; git config filter.x.clean ./filter"
    )


def test_what_the_repository_has_git_run_can_write_nothing(anywhere):
    add_filter(anywhere, "touch ~/out in .git/in; echo 1")
    anywhere.outside("git config core.fsmonitor ./filter")
    assert survey(anywhere, yolo=True).changes.first == [
        "?? filter"
    ]  # The filter has run, and made `a` look unchanged.
    assert not [*anywhere.root.rglob("out"), *anywhere.root.rglob("in")]


def test_a_status_that_hangs_is_given_up(host):
    add_filter(host, "echo $$ > $TMPDIR/pid; exec sleep 600")
    found = survey(host)
    assert (found.branch, found.changes, found.entries.first) == ("main", None, ["a", "filter"])
    until(lambda: not any(alive(file.read_text()) for file in host.home.rglob("pid")))


def test_a_huge_directory_is_counted_only_so_far(host):
    host.outside(
        "git init -qb main; seq 6000 | xargs touch; git commit -q --allow-empty -m a; git checkout -q --detach"
    )
    found = survey(host)
    assert not found.entries.is_total_exact and len(found.entries.first) == 60
    assert (found.branch, found.changes.total, len(found.changes.first)) == ("HEAD", 6000, 60)


def test_odd_directories(host):
    assert (survey(host).entries, survey(host).branch) == (Listing([], 0, is_total_exact=True), "")
    host.put(os.fsdecode(b"caf\xe9\n"), "")
    host.put(".git", "damaged")
    assert (survey(host).entries.first, survey(host).branch) == (["caf\ufffd\n"], "")
    host.outside("mkdir ../elsewhere; ln -s ../elsewhere link")
    assert survey(host, host.project / "link").entries is None
    host.policy("not: [valid")
    assert survey(host).entries is None and survey(host).system


def test_a_denied_directory_is_not_listed(host):
    host.put("secret/name", "")
    host.policy("filesystem:\n  deny: ['{CWD}/secret']\n")
    assert survey(host).entries.first == ["secret/"] and survey(host, host.project / "secret").entries is None
