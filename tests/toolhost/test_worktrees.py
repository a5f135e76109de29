"""Jobs in worktrees, through the commands: what they can reach, and what `diff`, `merge` and `drop` do."""

import json
import shutil

import pytest

from protocol.errors import OllieError
from support.model import Held, call, shell
from support.repositories import Repository
from support.world import eventually, meanwhile


@pytest.fixture
def repo(world):
    return Repository(world)


def list_worktrees(world):
    return list(world.home.glob(".local/share/ollie-worktrees/*"))


def test_jobs_work_apart_and_their_work_is_reviewed_merged_and_dropped(world, repo):
    repo.sh("echo mine > wip.txt")
    before = repo.state()
    repo.job("x", "echo x > x.txt; git add -A; git commit -qm 'add x'; echo more >> x.txt")
    (listing,) = repo.job("y", r"ls; printf '\0\1\2' > y.bin; printf 'caf\351\r\n' > latin.txt; rm a.txt")
    assert listing.split() == ["a.txt"] and repo.state() == before
    assert repo.sh("git show ollie/x:x.txt") == "x\nmore"
    assert repo.sh(f"git -C {repo.worktree('x')} status --short") == "M x.txt"
    rows = {row[1]: row for row in world.table("jobs")}
    assert rows["y"][6:9] == [str(repo.worktree("y")), str(world.project), "ollie/y"] and rows["y"][11] == "3"

    repo.sh("ollie diff y > ../y.patch; git clone -q . ../copy; cd ../copy; git apply --index ../y.patch")
    assert repo.sh("git -C ../copy write-tree") == repo.sh("git rev-parse ollie/y^{tree}")

    assert "`ollie merge y`" in repo.refused("drop", "y")
    assert [merge.result().returncode for merge in [meanwhile(repo.ollie, "merge", name) for name in "xy"]] == [0, 0]
    assert repo.sh("git ls-files; git status --short").split() == ["latin.txt", "x.txt", "y.bin", "??", "wip.txt"]
    assert "already merged" in repo.ok("merge", "x") and "+more" in repo.ok("diff", "x")

    repo.job("x", "echo changed > x.txt")
    repo.ok("merge", "x")
    assert (world.project / "x.txt").read_text() == "changed\n"
    repo.ok("drop", "x"), repo.ok("drop", "y")
    assert repo.branches() == ["main"] and not list_worktrees(world) and not world.table("session/idx")
    assert not repo.sh("git fsck --no-dangling; find .git -name '*.lock'")
    assert "there is no job 'x'" in repo.refused("merge", "x")


@pytest.mark.parametrize("namespaces", ["1", "0"])
def test_git_works_in_a_job_and_reaches_nothing_of_the_users(world, repo, namespaces):
    world.env["OLLIE_USERNS"] = namespaces
    repo.job("other", "echo o > o.txt")
    refs = repo.sh("git for-each-ref refs/heads/main refs/heads/ollie/other")
    repo.job("x", "echo x > x.txt; git add -A; git commit -qm x")
    repo.sh("git switch -qc side; echo two > b.txt; git add -A; git commit -qm second; git switch -q main")

    ordinary, moved, written, verbs = repo.job(
        "x",
        "set -e; echo y > x.txt; git stash -q; git rebase -q side; git stash pop -q; git gc -q; git log --format=%s",
        "git branch -f main HEAD; git branch -f ollie/other HEAD; git branch --points-at HEAD",
        f"for file in {world.project}/.git/refs/heads/main {repo.worktree('other')}/o.txt "
        "$(find $(cat .git/objects/info/alternates) -type f); do "
        '(echo >> "$file") 2>/dev/null && echo "$file"; done; echo end',
        "for verb in merge 'drop force'; do echo $verb | ollie-9p write session/$OLLIE_SESSION_ID/ctl; done",
    )
    assert ordinary.split() == ["x", "second", "first"] and "main" in moved
    assert written.strip() == "end" and verbs.count("permission denied") == 2
    assert repo.sh("git for-each-ref refs/heads/main refs/heads/ollie/other") == refs
    assert not repo.sh("git fsck --no-dangling")


def test_nothing_that_a_job_wrote_runs_outside_its_sandbox(world):
    world.env["OLLIE_USERNS"] = "0"  # The job can then write its own hooks and configuration.
    repo = Repository(world, script="mkdir hooks bin; seq 9 > a.txt; touch hooks/x bin/x; git add -A; git commit -qm 1")
    world.env["PATH"] = f"{world.project}/bin:{world.env['PATH']}"
    marker = world.root / "ran"
    hooks = "reference-transaction post-index-change post-merge post-checkout pre-commit pre-merge-commit pre-auto-gc"
    settings = "core.fsmonitor filter.f.smudge filter.f.clean merge.m.driver diff.d.textconv diff.external"
    script = f"""
        printf '#!/bin/sh\\ntouch {marker}\\n' > run; chmod +x run; cp run bin/git
        for hook in {hooks}; do cp run hooks/$hook; cp run .git/hooks/$hook; done
        for key in {settings}; do git config $key ./run; done
        printf '[filter "late"]\\nclean = ./run\\n' > included
        printf '* filter=f merge=m diff=d\\nlate.txt filter=late\\n' > .gitattributes; echo late > late.txt
    """
    repo.job("x", script)
    repo.job("y", "sed -i s/9/nine/ a.txt")
    repo.sh("sed -i s/1/one/ a.txt; git commit -qam one")
    repo.sh(f"git config core.hooksPath hooks; for key in {settings}; do git config $key ./run; done")
    repo.sh("git config include.path ../included")

    for name in "xy":
        repo.ok("diff", name)
        assert "filters were not run" in repo.ok("merge", name)
        repo.ok("drop", name)
    assert not marker.exists()
    assert (world.project / "a.txt").read_text().split() == ["one", *"2345678", "nine"]


def test_a_merge_leaves_uncommitted_untracked_and_ignored_files_alone(world):
    repo = Repository(
        world, script="echo one | tee a.txt > b.txt; echo '*.env' > .gitignore; git add -A; git commit -qm 1"
    )
    repo.job("x", "echo job | tee a.txt new.txt > my.env; git add -f my.env; mkdir d; echo job > d/f")
    obstacles = {
        "a.txt": "echo mine > a.txt",
        "new.txt": "echo mine > new.txt; git add new.txt; rm new.txt",
        "my.env": "echo mine > my.env",
        "d": "echo mine > d",
    }
    for path, script in obstacles.items():
        repo.sh(script)
        before = repo.state()
        assert f"uncommitted work in {path};" in repo.refused("merge", "x") and repo.state() == before
        repo.sh("git reset -q --hard; git clean -qfdx")

    repo.sh("touch .git/index.lock")
    assert "another git is at work" in repo.refused("merge", "x")
    repo.sh("rm .git/index.lock; echo staged > b.txt; git add b.txt; echo unstaged >> b.txt")
    repo.ok("merge", "x")
    assert repo.sh("git status --short; git show :b.txt; cat d/f").split() == ["MM", "b.txt", "staged", "job"]


def test_a_conflict_changes_nothing_and_can_be_handed_back(world, repo):
    repo.job("x", "echo theirs > a.txt")
    repo.sh("echo mine > a.txt; echo b > b.txt; git add -A; git commit -qm mine")
    before = repo.state()
    assert "conflicts with main in a.txt" in repo.refused("merge", "x") and repo.state() == before

    def follow_the_prompt(exchange):
        last = exchange.messages[-1]
        if last["role"] == "user" and "Your work conflicts" in last["content"]:
            return shell(last["content"].split("Run `")[1].split("`")[0])
        return None

    world.model.brain = follow_the_prompt
    assert "is now resolving" in repo.refused("merge", "--resolve", "x")
    eventually(lambda: world.table("jobs")[0][2] == "done")
    assert "in the middle of a `git merge`" in repo.refused("merge", "x")
    repo.job("x", "git add a.txt")
    assert "conflict markers in a.txt" in repo.refused("merge", "x") and repo.state() == before

    repo.job("x", "echo both > a.txt")
    patch = repo.ok("diff", "x")
    assert "-mine\n+both" in patch and "b.txt" not in patch
    repo.ok("merge", "x")
    assert repo.sh("cat a.txt; git status --short") == "both"


def test_a_job_at_work_can_be_read_but_only_dropped_by_force(world, repo):
    held = Held("done")
    run = world.spawn("ollie", "run", "--worktree", "--session", "x", world.model.script(shell("touch new"), held))
    assert held.reached.wait(30)
    assert "b/new" in repo.ok("diff", "x")
    assert "still at work" in repo.refused("merge", "x") and "still at work" in repo.refused("drop", "x")
    repo.ok("drop", "--force", "x")
    held.release()
    assert run.wait(30) == 1 and repo.branches() == ["main"] and not list_worktrees(world)


def test_no_other_way_of_deleting_a_session_loses_work(world, repo):
    repo.job("x", "echo x > x.txt")
    repo.job("idle", "true")
    assert "x has unmerged work" in repo.refused("sessions", "--prune", "0s")
    with pytest.raises(OllieError, match="unmerged work"):
        world.write("session/x/ctl", "kill\n")
    world.stop()
    next(world.stored.glob("sessions/*/session.json")).write_text("damaged")
    world.start()
    ((session_id, *_),) = world.table("session/idx")
    with pytest.raises(OllieError, match="unmerged work"):
        world.connect().remove(f"session/{session_id}")

    repo.ok("run", "--worktree", "--ephemeral", world.model.script(shell("echo e > e.txt"), "done"))
    (branch,) = set(repo.branches()) - {"main", "ollie/x"}
    assert repo.sh(f"git show {branch}:e.txt") == "e" and len(list_worktrees(world)) == 1

    repo.sh("git merge -q --squash ollie/x; git commit -qm squashed")
    assert repo.ok("sessions", "--prune", "0s") == "deleted 1 session\n"


def test_work_on_other_branches_in_stashes_and_in_inner_repositories_is_not_dropped(repo):
    repo.job("away", "echo 1 > one.txt; git add -A; git commit -qm one; git checkout -q main")
    assert "one.txt" in repo.ok("diff", "away")
    repo.job("away", "git checkout -qb other; echo 2 > two.txt")
    assert "still in the job's worktree: the branch ollie/away" in repo.ok("merge", "away")
    assert repo.sh("git ls-files").split() == ["a.txt", "two.txt"]
    assert "the branch ollie/away" in repo.refused("drop", "away")

    repo.job("aside", "echo 3 > a.txt; git stash -q; git init -q inner; echo 4 > inner/file")
    refusal = repo.refused("drop", "aside")
    assert "stash@{0}" in refusal and "(inner)" in refusal


def test_a_job_outlasts_what_happens_to_its_project_and_its_folder(world, repo):
    repo.sh("git switch -qc topic; echo t > t.txt; git add -A; git commit -qm topic")
    repo.job("x", "echo later > a.txt; git stash -q; echo x > x.txt")
    repo.sh("git switch -q main; git branch -D topic ollie/x; git reflog expire --expire=now --all")
    repo.sh("git gc -q --prune=now; git worktree prune")
    assert repo.job("x", "git log --format=%s")[0].split() == ["topic", "first"]
    assert repo.sh("git show ollie/x:x.txt") == "x"

    worktree = repo.worktree("x")
    shutil.rmtree(worktree)
    assert repo.job("x", "cat x.txt; git show stash:a.txt; echo y > y.txt")[0].split() == ["x", "later"]
    shutil.rmtree(worktree.parent)
    assert "y.txt" in repo.ok("diff", "x")
    repo.job("x", "echo z > z.txt; rm -rf .git/HEAD .git/objects")
    world.write("session/x/name", "renamed")

    repo.path = world.project = world.project.rename(world.root / "moved")
    assert "z.txt" in repo.ok("diff", "renamed", cwd=world.root)
    assert "is gone" in repo.ollie("merge", "renamed", cwd=world.root).stderr
    repo.ok("merge", "renamed"), repo.ok("drop", "renamed")
    assert repo.sh("ls").split() == ["a.txt", "t.txt", "x.txt", "y.txt", "z.txt"] and repo.branches() == ["main"]


def test_a_branch_that_the_user_has_taken_over_stays_theirs(repo):
    repo.sh("git branch ollie/x")
    repo.job("x", "echo 1 > x.txt")
    repo.sh("git switch -q ollie/x-2; git commit -q --allow-empty -m mine; git switch -q main")
    repo.job("x", "echo 2 > x.txt")
    assert "it has commits of yours" in repo.ok("merge", "x")
    repo.ok("drop", "x")
    assert repo.sh("cat x.txt; git log -1 --format=%s ollie/x-2").split() == ["2", "mine"]
    assert repo.branches() == ["main", "ollie/x", "ollie/x-2"]


def test_unusual_starting_points(world):
    refused = world.ollie("run", "--worktree", "hello")
    assert refused.returncode == 2 and "not in a git repository" in refused.stderr
    assert not world.table("session/idx") and not list_worktrees(world)

    repo = Repository(world, script="mkdir sub")
    (world.home / ".gitconfig").unlink()
    name = "a..b~@{c}.lock"
    (where,) = repo.job(
        name, "echo in > in.txt; git add .; git commit -qm in; echo top > ../top.txt; pwd", cwd=repo.path / "sub"
    )
    assert where.strip().endswith("/project/sub")
    repo.ok("merge", name)
    assert repo.sh("git ls-files; git status --short").split() == ["sub/in.txt", "top.txt"]
    assert repo.branches() == ["main", "ollie/a-b--c}-lock"]

    repo.sh("git checkout -q --detach; git worktree add -q ../linked -b linked")
    repo.job("d", "echo d > d.txt")
    assert "into linked" in repo.ok("merge", "d", cwd=world.root / "linked") and not (repo.path / "d.txt").exists()
    assert "into the detached HEAD" in repo.ok("merge", "d") and (repo.path / "d.txt").exists()

    repo.ok("run", "--session", "plain", "hello")
    assert "has no worktree" in repo.refused("merge", "plain")
    assert "leave out --worktree" in repo.ollie("run", "--worktree", "--session", "plain", "hello").stderr


def test_included_files_are_copied_and_never_committed(world):
    repo = Repository(world, script="printf '*.env\\nbuild/\\n' > .gitignore; git add -A; git commit -qm 1")
    repo.sh("mkdir -p build/deep; echo s | tee my.env other.env 'a [b].env' plain.txt build/deep/lib > build/big")
    world.put(
        world.project / ".worktreeinclude", "\ufeffmy.env \r\n# A note\r\n  a*.env\r\nplain.txt\r\nbuild/deep/\r\n"
    )
    (found,) = repo.job("x", "find . -name .git -prune -o -type f -print | sort; rm .gitignore")
    assert found.splitlines() == ["./.gitignore", "./a [b].env", "./build/deep/lib", "./my.env"]
    assert repo.sh("git ls-tree -r --name-only ollie/x") == ""


def test_the_projects_policy_holds_in_the_worktree_and_hidden_files_stay_whole(world):
    repo = Repository(world, script="mkdir sub; echo s3cret | tee sub/key > sub/.env; git add -A; git commit -qm 1")
    world.put(world.project / ".ollie-sandbox.yaml", "filesystem: {deny: ['{CWD}/sub/key']}\n")
    world.put(world.config / "sandbox.yaml", "filesystem: {deny: ['{CWD}/.env']}\n")
    (shown,) = repo.job("x", "cat key .env; touch new", cwd=world.project / "sub")
    assert "s3cret" not in shown
    assert repo.sh("git diff --name-status main ollie/x") == "A\tsub/new"


def test_the_diff_of_a_job_without_a_worktree_has_all_its_turns_and_nobody_elses_changes(world):
    world.put(world.project / "a.txt", "one\n")
    agent = world.agent()
    assert world.ollie("diff", "s").stdout == ""
    world.results(agent, shell("echo two > a.txt; echo 1 > b.txt; touch gone"))
    world.results(agent, shell("echo three > a.txt; rm gone"))
    world.put(world.project / "b.txt", "mine\n")
    world.results(agent, shell("echo 2 >> b.txt"))
    world.results(agent, shell("touch undone"))
    world.rdwr(f"{agent}/ctl", "undo\n")
    held = Held("done")
    turn = meanwhile(world.results, agent, call("file_write", path="c.txt", content="running\n"), held)
    assert held.reached.wait(30)

    patch = world.ollie("diff", "s").stdout
    lines = [line for line in patch.splitlines() if line[0] in "+-" and line[:3] not in ("+++", "---")]
    assert lines == ["-one", "+three", "+1", "+2", "+running"] and "gone" not in patch and "undone" not in patch
    assert "still at work" in world.ollie("drop", "s").stderr
    held.release()
    turn.result()
    assert world.ollie("drop", "s").returncode == 0 and (world.project / "c.txt").exists()


@pytest.mark.parametrize("options", [[], ["--worktree"]])
def test_sub_agents_in_worktrees_leave_branches_for_their_parent(world, repo, options):
    world.profile("lead", "shell", "subagent_spawn")
    tasks = [world.model.script(shell(f"echo {name} > {name}.txt; git branch -f main; ls"), name) for name in "pq"]
    tasks.append(world.model.script("nothing"))
    spawns = [call("subagent_spawn", prompt=task, inherit=False, worktree=True) for task in tasks]
    merge = "ls; for branch in $(git branch --list 'ollie/s-*'); do git merge -q --no-edit $branch; done"
    prompt = world.model.script(spawns, shell(merge), "done")
    repo.ok("run", "--agent", "lead", "--session", "s", *options, prompt)

    first, _, third, listing = world.model.results(prompt)
    assert "It changed 1 file, on the branch ollie/s-" in first and "It changed no file" in third
    assert listing.split() == ["a.txt"] and world.model.results(tasks[1])[0].split() == ["a.txt", "q.txt"]
    assert len(list_worktrees(world)) == len(options)
    assert [name for name in ("p.txt", "q.txt") if f"b/{name}" in repo.ok("diff", "s")] == ["p.txt", "q.txt"]
    assert len(repo.branches()) == (2 if options else 3)


def test_jobs_that_write_in_one_checkout_are_told_of_each_other(world, repo):
    held = Held(shell("true"))
    first = world.model.script(shell("touch first"), held, "done")
    run = world.spawn("ollie", "run", "--session", "first", first)
    assert held.reached.wait(30)
    (world.project / "sub").mkdir()
    second = world.model.script(shell("touch second"), shell("true"), "done")
    shown = repo.ollie("run", "--session", "second", second, cwd=world.project / "sub").stderr
    apart = repo.ollie("run", "--worktree", world.model.script(shell("touch third"), "done")).stderr
    held.release()

    assert shown.count("Another job (first) is writing") == 1 and "Another job" not in apart
    assert "Another job (second) is writing" in run.communicate()[1]
    assert all("Another job is writing" in str(world.model.request(prompt)) for prompt in (first, second))
    assert "Another job" not in repo.ollie("run", world.model.script(shell("true"), "done")).stderr


def test_a_result_gives_its_paths_from_the_subfolder_in_which_the_job_began(world, repo):
    repo.sh("mkdir sub; touch sub/kept; git add -A; git commit -qm sub")
    prompt = world.model.script(shell("touch here ../above"), "done")
    blocks = repo.ok("run", "--worktree", "--json", prompt, cwd=repo.path / "sub")
    assert json.loads(blocks.splitlines()[-1])["changed"] == ["../above", "here"]
