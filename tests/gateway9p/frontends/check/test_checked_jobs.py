"""`ollie run --check` and `--output-schema`, through the real service."""

import json
import signal
from pathlib import Path

import pytest

from protocol.errors import OllieError
from support.model import Held, call, refuse, shell
from support.repositories import Repository
from support.sshd import HOST, Sshd
from support.world import eventually

WAITS_FOR_GO = "echo run >> runs; while [ ! -e go ]; do sleep 0.05; done"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def job(world, name="s"):
    """Return a job's state and detail."""
    row = next(row for row in world.table("jobs") if row[1] == name)
    return row[2], row[3]


def agent_of(world, name="s"):
    return f"session/{name}/agent/{world.table(f'session/{name}/agent/idx')[0][1]}"


def runs(world):
    path = world.project / "runs"
    return path.read_text().count("\n") if path.exists() else 0


def said_to_model(world, prompt):
    return [str(message["content"]) for message in world.model.request(prompt)["messages"] if message["role"] == "user"]


def detach(world, check, *steps, options=()):
    prompt = world.model.script(*steps)
    done = world.ollie("run", "-d", "--session", "s", "--check", check, *options, prompt)
    assert done.returncode == 0, done.stderr
    return prompt


def test_a_failure_goes_back_to_the_model_until_the_check_passes(world):
    world.tool("shell", cmd="exit 0", args={"type": "object"})  # The check does not run through this.
    world.tool("fix", cmd="touch fixed")
    world.profile("fixer", "fix")
    check = rf"touch {world.home}/outside; echo first; seq 100000; printf '\033[2Jlast\n'; test -e fixed"
    prompt = world.model.script("I think so", call("fix"), "now it is")
    done = world.ollie("run", "--agent", "fixer", "--session", "s", "--check", check, prompt, input="piped text")

    assert (done.returncode, done.stdout) == (0, "now it is\n"), done
    assert done.stderr.count("● check touch") == 2
    assert "The check passed." in done.stderr and "1 file changed" in done.stderr
    assert "I think so" in done.stderr and "now it is" not in done.stderr
    assert not (world.home / "outside").exists()
    first, second = said_to_model(world, prompt)
    assert check in first and "piped text" in first
    assert "first\n1\n" in second and "100000\nlast\n[exit code 1]" in second
    assert len(second) < 40_000 and "\x1b" not in second
    assert job(world) == ("done", "now it is")

    world.rdwr(f"{agent_of(world)}/ctl", "undo")
    assert not (world.project / "fixed").exists()


def test_the_ways_to_fail(world):
    prompt = world.model.script()
    done = world.ollie("run", "--session", "s", "--check", "echo 2 tests failed; exit 3", "--check-tries", "2", prompt)
    error = "after 2 corrections, the check `echo 2 tests failed; exit 3` fails: 2 tests failed [exit code 3]"
    assert (done.returncode, done.stdout, world.model.count(prompt)) == (1, "", 3)
    assert error in done.stderr and job(world) == ("failed", error)

    hangs = "trap 'exit 0' TERM; sleep 60 & wait"
    done = world.ollie("run", "--check", hangs, "--check-timeout", "1s", "--check-tries", "0", world.model.script())
    assert done.returncode == 1 and "[timed out after 1 s]" in done.stderr

    done = world.ollie("run", "--check", "echo run >> runs", world.model.script(refuse(400, "no such thing")))
    assert done.returncode == 1 and "no such thing" in done.stderr and not runs(world)

    def break_the_sandbox(exchange):
        world.put(world.config / "sandbox.yaml", "nonsense: [")
        exchange.play("answer")

    prompt = world.model.script(break_the_sandbox)
    done = world.ollie("run", "--check", "true", prompt)
    assert (done.returncode, done.stdout, world.model.count(prompt)) == (2, "", 1), done
    assert "sandbox.yaml" in done.stderr


def test_a_long_check_outlasts_crashes_and_runs_again_only_if_it_was_lost(world):
    world.limits(tool_seconds=0.2)
    prompt = detach(world, WAITS_FOR_GO, "answer")
    eventually(lambda: runs(world) == 1)
    for role in ("agent", "session", "gateway", "catalog"):
        world.kill(*world.pids(role))
        eventually(lambda: job(world) == ("working", f"checking: {WAITS_FOR_GO}"))
    world.kill(*eventually(lambda: world.processes("gateway9p.frontends.check")))
    assert runs(world) == 1

    world.kill_everything()
    world.start()
    eventually(lambda: runs(world) == 2)
    assert job(world)[0] == "working"
    world.put(world.project / "go", "")
    eventually(lambda: job(world) == ("done", "answer"))
    assert (runs(world), world.model.count(prompt)) == (2, 1)


@pytest.mark.parametrize("how", ["ctrl-c", "agent", "session"])
def test_a_stop_during_the_check_ends_the_job(world, how):
    prompt = world.model.script("answer")
    child = world.spawn("ollie", "run", "--session", "s", "--check", WAITS_FOR_GO, prompt)
    eventually(lambda: runs(world))
    if how == "ctrl-c":
        child.send_signal(signal.SIGINT)
    else:
        world.rdwr(f"{agent_of(world) if how == 'agent' else 'session/s'}/ctl", "stop")
    assert (child.communicate()[0], child.returncode) == ("", 130 if how == "ctrl-c" else 1)
    eventually(lambda: job(world) == ("stopped", prompt))
    eventually(lambda: not world.processes("sleep 0.05") and not world.processes("gateway9p.frontends.check"))
    assert (runs(world), world.model.count(prompt)) == (1, 1)


def test_a_tool_can_neither_end_the_job_nor_touch_its_check(world):
    session = "session/$OLLIE_SESSION_ID"
    agent = f"{session}/agent/$OLLIE_UNAME"
    attempts = [
        f"echo complete | ollie-9p write {session}/goalstatus",
        f"echo other | ollie-9p write {session}/goal",
        f"echo '{{}}' | ollie-9p write {session}/check",
        f"printf '{{}}\\ntrue' | ollie-9p rdwr {agent}/exec",
        f"""printf '{{"check": {{}}}}\\nhello' | ollie-9p rdwr {agent}/turn""",
    ]
    prompt = world.model.script([shell(attempt) for attempt in attempts], "it is done")
    done = world.ollie("run", "--session", "s", "--check", "false", "--check-tries", "0", prompt)
    assert ["permission denied" in result for result in world.model.results(prompt)] == [True] * len(attempts)
    assert (done.returncode, job(world)[0]) == (1, "failed")
    (result,) = world.results(agent_of(world), shell(attempts[0]))
    assert "permission denied" in result


def test_later_prompts_are_checked_again_or_said_not_to_be(world):
    def run(*options):
        done = world.ollie("run", *options, world.model.script("answer"))
        assert done.returncode == 0, done.stderr
        return done

    run("--session", "s", "--check", "echo run >> runs")
    assert "check echo run" in run("--continue").stderr
    assert (runs(world), job(world)) == (2, ("done", "answer"))

    world.ask(agent_of(world), world.model.script("from the chat"))
    assert (runs(world), job(world)) == (2, ("done", "not checked: from the chat"))

    run("--session", "s", "--no-check")
    run("--session", "s")
    assert (runs(world), job(world), world.read("session/s/check")) == (2, ("done", "answer"), "")


def test_work_that_is_queued_during_a_check_is_checked_too(world):
    detach(world, WAITS_FOR_GO, "first")
    eventually(lambda: runs(world))
    other = world.ollie("run", "--session", "s", "--check", "true", world.model.script())
    assert other.returncode == 1 and "under another check" in other.stderr

    assert world.ollie("run", "-d", "--session", "s", world.model.script("second")).returncode == 0
    held = Held("third")
    world.write(f"{agent_of(world)}/prompt", world.model.script(held))
    world.put(world.project / "go", "")
    assert held.reached.wait(60)
    assert (runs(world), job(world)[0]) == (1, "working")
    held.release()
    eventually(lambda: job(world) == ("done", "third"))
    assert runs(world) == 2


def test_corrections_have_the_rights_of_the_first_prompt(world):
    leaves = shell(f"touch {world.home}/outside", bypass=True)
    check = f"test -e {world.home}/outside"
    prompt = world.model.script("not yet", leaves, "denied")
    assert world.ollie("run", "--check", "false", "--check-tries", "1", prompt).returncode == 1
    assert "denied" in world.model.results(prompt)[0]

    detach(world, "test -e fixed", "not yet", shell("touch fixed", bypass=True), "approved")
    eventually(lambda: job(world)[0] == "needs-you")
    world.write("bypass/resolve", f"approve {world.table('bypass/pending/s')[0][0]}\n")
    eventually(lambda: job(world) == ("done", "approved"))

    prompt = world.model.script("not yet", shell(f"touch {world.home}/outside"), "free")
    assert world.ollie("run", "--yolo", "--check", check, prompt).stdout == "free\n"


def test_limits_count_all_tries_together(world):
    prompt = world.model.script(*[shell("echo one"), "first", shell("echo two"), "second"] * 2)
    done = world.ollie("run", "--json", "--session", "s", "--check", "false", "--max-steps", "2", prompt)
    result = json.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, result["status"], result["output_tokens"]) == (1, "failed", 15), result
    assert "--max-steps" in result["content"] and job(world) == ("failed", result["content"])

    done = world.ollie("run", "--check", "sleep 61", "--time-limit", "3s", world.model.script())
    assert done.returncode == 1 and "--time-limit" in done.stderr
    eventually(lambda: not world.processes("sleep 61"))

    world.backend(price_input=0, price_output=100_000)  # Fifty cents a reply.
    done = world.ollie("run", "--check", "false", "--max-cost", "1", prompt := world.model.script())
    assert "--max-cost" in done.stderr and world.model.count(prompt) == 2


def test_with_wait_the_check_comes_after_the_background_work(world):
    def answer(exchange):
        exchange.play("building")
        world.put(world.project / "go", "")

    prompt = world.model.script(shell(f"{WAITS_FOR_GO}; sleep 1; touch built", background=True), answer, "built")
    done = world.ollie("run", "--wait", "--check", "test -e built", "--check-tries", "0", prompt)
    assert (done.returncode, done.stdout) == (0, "built\n"), done.stderr


def test_a_checked_prompt_can_be_as_large_as_any_and_have_images(world):
    world.backend(context=10**8)
    image = world.put(world.project / "a.png", b"\x89PNG\r\n\x1a\n pixels")
    prompt = world.model.script("seen")
    done = world.ollie("run", "--check", "true", "--image", image, prompt, "-", input="word " * (3 << 20))
    assert (done.returncode, done.stdout) == (0, "seen\n"), done.stderr
    assert "image_url" in said_to_model(world, prompt)[0]
    assert max(path.stat().st_size for path in world.stored.glob("sessions/*/session.json")) < 10_000


def test_the_check_runs_in_the_worktree_and_again_after_a_conflict_is_handed_back(world):
    repo = Repository(world)
    prompt = world.model.script(shell("echo theirs > a.txt"), "changed")
    done = world.ollie("run", "--worktree", "--session", "s", "--check", "grep -x theirs a.txt", prompt)
    assert done.returncode == 0, done.stderr
    repo.sh("echo mine > a.txt; git commit -qam mine")

    steps = iter([shell("echo spoilt > a.txt"), "resolved", shell("echo theirs > a.txt"), "fixed"])
    world.model.brain = lambda exchange: next(steps)
    assert "is now resolving" in world.ollie("merge", "--resolve", "s").stderr
    assert world.ollie("wait", "s").stdout == "fixed\n"
    assert job(world) == ("done", "fixed")


def test_the_check_of_a_remote_job_runs_on_its_host(world):
    sshd = Sshd(world)
    prompt = world.model.script("not yet", shell("touch fixed"), "fixed")
    done = world.ollie("run", "--remote", f"{HOST}:{sshd.project}", "--check", "echo run >> runs; ls fixed", prompt)
    assert done.stdout == "fixed\n", done.stderr
    assert ((sshd.project / "runs").read_text(), runs(world)) == ("run\nrun\n", 0)


def test_an_answer_must_fit_the_schema_and_then_pass_the_check(world):
    world.put(world.project / "s.json", json.dumps(SCHEMA, indent=1).replace("\n", "\r\n").encode("utf-16"))
    prompt = world.model.script(
        "Four.", '{"n": "4"}', '{"n": 3}', shell("touch fixed"), 'Here:\n```json\n{"n": 4}\n```'
    )
    check = "echo run >> runs; test -e fixed"
    done = world.ollie("run", "--session", "s", "--output-schema", "s.json", "--check", check, prompt)
    assert (done.returncode, done.stdout, runs(world)) == (0, '{"n": 4}\n', 2), done.stderr
    told = said_to_model(world, prompt)
    assert json.dumps(SCHEMA) in told[0] and "not JSON" in told[1] and "at $.n, '4' is not of type" in told[2]
    assert world.read("session/s/answer").strip() == '{"n": 4}'

    assert world.ollie("run", "-c", world.model.script("plain words")).stdout == "plain words\n"
    done = world.ollie("run", "--output-schema", "s.json", world.model.script())
    assert (done.returncode, done.stdout) == (1, "") and "does not fit the schema" in done.stderr


def test_a_stored_checked_job_opens_with_its_check(world):
    for file in Path(__file__).with_name("stored").glob("*/*"):
        text = file.read_text().replace("/project", str(world.project))
        world.put(world.stored / "sessions" / file.parent.name / file.name, text)
    assert job(world) == ("done", "fixed")
    assert world.texts(agent_of(world), "tool")[0] == "[exit code 1]"
    done = world.ollie("run", "--session", "s", "--check-tries", "0", prompt := world.model.script())
    assert done.returncode == 1 and "`test -e fixed` fails" in done.stderr
    assert len(said_to_model(world, prompt)) == 3


def test_a_prompt_that_is_refused_leaves_the_job_as_it_was(world):
    world.limits(queued_prompts=1)
    agent = world.agent()
    world.rdwr("session/s/ctl", "pause")
    world.write(f"{agent}/prompt", "waits")
    with pytest.raises(OllieError, match="too many prompts"):
        world.rdwr(f"{agent}/turn", '{"check": {"cmd": "true"}}\nhello')
    assert (world.read("session/s/check"), world.read("session/s/goalstatus")) == ("", "")


def test_the_owner_runs_a_command_in_an_agents_sandbox(world):
    agent = world.agent()
    world.ask(agent, world.model.script("answer"))
    request = f'{{"id": "mine"}}\necho run >> runs; touch {world.home}/outside'
    for _ in range(2):
        made, result, outcome = map(json.loads, world.rdwr(f"{agent}/exec", request).splitlines())
        assert (made["role"], result["call"], outcome["status"], outcome["exit"]) == ("call", made["id"], "done", 1)
    assert runs(world) == 1 and "outside" in outcome["reply"]
    assert job(world) == ("done", "answer")
    world.ask(agent, prompt := world.model.script())
    assert "outside" not in json.dumps(world.model.request(prompt)["messages"])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--check", " "], "is a variable unset"),
        (["--check", "true", "--check-tries", "-1"], "whole number"),
        (["--check", "true", "--workflow", "conductor"], "leave out --workflow"),
        (["--output-schema", "missing.json"], "cannot read missing.json"),
        (["--check-tries", "2"], "add --check"),
    ],
)
def test_wrong_options_start_no_job(world, options, error):
    done = world.ollie("run", *options, "hello")
    assert done.returncode == 2 and error in done.stderr, done
    assert not list(world.stored.glob("sessions/*/session.json"))
