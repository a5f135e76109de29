"""`ollie run`, as a user meets it."""

import json
import re
import signal
import subprocess
import sys

import pytest

from support.model import Call, Held, call, refuse, shell
from support.terminal import on_terminal
from support.world import eventually

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\r\x08"


def user_messages(world, prompt):
    messages = world.model.request(prompt)["messages"]
    return [m["content"].rpartition("</context>\n\n")[2] for m in messages if m["role"] == "user"]


def stored_text(world):
    return "".join(path.read_text(errors="replace") for path in world.root.rglob("*") if path.is_file())


def test_stdout_is_the_answer_alone(shared):
    aside = Held([shell("seq 100"), Call("shell", "[1]"), Call("shell", '{"cmd')], before="Let me look.")
    aside.release()
    done = shared.ollie("run", shared.model.script(aside, "The answer."))
    assert (done.returncode, done.stdout) == (0, "The answer.\n")
    assert "Let me look.\n● shell seq 100\n" in done.stderr and "94 more lines" in done.stderr
    assert "The answer." not in done.stderr and "\x1b" not in done.stderr
    assert re.fullmatch(
        r"done: 1 tool ran, no file changed; [\d,]+ tokens in, 10 out, [\d.]+ s", done.stderr.splitlines()[-1]
    )


def test_json_gives_each_finished_block_once(shared):
    done = shared.ollie("run", "--json", shared.model.script(shell("true"), "ok" + HOSTILE))
    blocks = [json.loads(line) for line in done.stdout.splitlines()]
    assert [block["role"] for block in blocks] == ["user", "context", "call", "tool", "assistant", "result"]
    assert blocks[-1]["content"].startswith("ok") and "\x1b" not in done.stdout


def test_a_failed_turn_exits_1(shared):
    done = shared.ollie("run", shared.model.script(refuse(400, "no such luck" + HOSTILE)))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("no such luck") == 1 and "\x1b" not in done.stderr


def test_wrong_usage_exits_2_and_leaves_no_session(shared, tmp_path):
    before = shared.ls("session")
    mistakes = {
        (): "no prompt",
        ("--modle", "x"): "unknown option --modle",
        ("--agent", "defualt", "x"): "did you mean default",
        ("--agent", "cannot write", "x"): "cannot write",  # It only quotes the words of a disk error.
        ("--backend", "mokc", "x"): "did you mean mock",
        ("--session", "a b", "x"): "invalid name",
        ("--session", "", "x"): "name",
        ("--session", "a", "--ephemeral", "x"): "not allowed with",
        ("--continue", "x"): "no conversation",
    }
    for words, message in mistakes.items():
        done = shared.ollie("run", *words, cwd=tmp_path)
        assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True), (words, done.stderr)
    assert shared.ls("session") == before


@pytest.mark.parametrize(
    ("words", "piped", "expected"),
    [
        (["/kill", "--model", "other", "now"], None, "/kill now"),
        (["--", "--json", "prompt=x"], None, "--json prompt=x"),
        (["-n is wrong here"], None, "-n is wrong here"),
        ([b"caf\xe9"], None, "caf\ufffd"),
        (["review"], "\ufeffa diff\n", "review\n\na diff\n"),
        (["-n", "review"], "a diff\n", "review"),
        (["-"], "only this", "only this"),
    ],
)
def test_the_prompt_is_literal_and_stdin_is_added(shared, words, piped, expected):
    done = shared.ollie("run", "--json", *words, input=piped)
    assert json.loads(done.stdout.split("\n")[0])["content"] == expected


def test_a_silent_pipe_is_left_unless_a_dash_waits_for_it(shared):
    prompt = shared.model.script("ok")
    waiting = shared.spawn("ollie", "run", prompt, "-", stdin=subprocess.PIPE)
    not_waiting = shared.spawn("ollie", "run", "hello", stdin=subprocess.PIPE)
    assert not_waiting.wait() == 0 and "silent for 3 s" in not_waiting.stderr.read()
    assert waiting.communicate("late")[0] == "ok\n" and user_messages(shared, prompt)[-1].endswith("\n\nlate")
    with open("/dev/zero") as endless:
        assert "over 16 MiB" in shared.ollie("run", "hello", stdin=endless).stderr


def test_a_conversation_goes_on_by_name_or_as_the_newest_here(shared, tmp_path):
    (here := tmp_path / "it's 100% é").mkdir()
    shared.profile("terse", temperature=0)
    prompts = [shared.model.script("ok") for _ in range(4)]
    options = (["--session", "work", "--agent", "terse"], [], ["--session", "work", "--model", "other"], ["-c"])
    for words, prompt in zip(options, prompts, strict=True):
        assert shared.ollie("run", *words, prompt, cwd=here).returncode == 0
        shared.write("session/work/ctl", "" if words else "pause\n")
    assert user_messages(shared, prompts[3]) == [prompts[0], prompts[2], prompts[3]]
    assert [shared.model.request(prompts[3])[key] for key in ("model", "temperature")] == ["other", 0]
    elsewhere = shared.ollie("run", "--session", "work", "hello")
    assert elsewhere.returncode == 2 and str(here) in elsewhere.stderr


def test_runs_that_race_for_a_name_share_one_agent(shared):
    runs = [shared.spawn("ollie", "run", "--session", "raced", shared.model.script(str(n))) for n in range(4)]
    assert [run.communicate()[0] for run in runs] == ["0\n", "1\n", "2\n", "3\n"]
    assert len(shared.table("session/raced/agent/idx")) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_turn_and_its_tools(shared, number):
    run = shared.spawn("ollie", "run", shared.model.script(shell("touch began; exec sleep 987"), "never"))
    eventually((shared.project / "began").exists)
    (shared.project / "began").unlink()
    run.send_signal(number)
    out, err = run.communicate()
    assert (run.returncode, out) == (130, "") and err.endswith("stopped\n")
    eventually(lambda: not shared.processes("sleep 987"))


def test_after_a_hang_up_the_turn_goes_on_and_the_next_run_says_that_it_waits(shared):
    prompt = shared.model.script(held := Held(shell("touch went-on")), "done")
    run = shared.spawn("ollie", "run", "--session", "hung-up", prompt)
    assert held.reached.wait(60)
    run.send_signal(signal.SIGHUP)
    run.wait()
    behind = shared.spawn("ollie", "run", "--session", "hung-up", shared.model.script("next"))
    assert "earlier prompt, so this one waits" in behind.stderr.readline()
    held.release()
    assert behind.communicate(timeout=100)[0] == "next\n" and (shared.project / "went-on").exists()


def test_a_run_does_not_undo_a_stop_of_the_service(world):
    run = world.spawn("ollie", "run", world.model.script(held := Held("done")))
    assert held.reached.wait(60)
    world.stop()
    out, err = run.communicate()
    assert (run.returncode, out) == (1, "") and "the service was stopped" in err and not world.processes()


def test_a_terminal_gets_colour_and_nobody_elses_sequences(shared):
    def terminal_output(**variables):
        aside = Held([shell(r"printf '\033]0;title\007\033[2Jout'"), call(HOSTILE)], before="aside" + HOSTILE)
        aside.release()
        return on_terminal(shared, "ollie", "run", shared.model.script(aside, "end" + HOSTILE), **variables)

    coloured = terminal_output()
    without_styles = re.sub(r"\x1b\[(\d{1,2}m|K|\?7[hl])", "", coloured)
    assert (
        "\x1b[1m● shell" in coloured
        and "    out" in without_styles
        and not re.search("[\x1b\x07\x08\x9b]", without_styles)
    )
    assert not re.search(r"\x1b\[\d+m", terminal_output(NO_COLOR="1")) and "\x1b" not in terminal_output(TERM="dumb")


def test_the_callers_environment_counts_and_its_key_is_never_stored(world):
    world.backend(key=None, key_env="WORK_KEY")
    assert world.ollie("start", env=world.env | {"WORK_KEY": "sk-of-the-service"}).returncode == 0
    world.put(world.project / "bin/mine", "#!/bin/sh\necho mine, key: $WORK_KEY.\n", 0o755)
    env = world.env | {"WORK_KEY": "sk-of-the-caller", "PATH": f"{world.project}/bin:{world.env['PATH']}"}
    assert world.ollie("run", prompt := world.model.script(shell("mine"), "ok"), env=env).returncode == 0
    assert world.model.request(prompt)["headers"]["Authorization"] == "Bearer sk-of-the-caller"
    assert world.model.results(prompt)[0].strip() == "mine, key: ."
    keyless = world.ollie("run", "hello")
    assert keyless.returncode == 2 and "WORK_KEY" in keyless.stderr
    assert "sk-of-the" not in stored_text(world)


def test_yolo_lasts_one_run(shared):
    for name, words in (("free", ["--yolo"]), ("held", [])):
        shared.ollie(
            "run", "--session", "yolo", *words, shared.model.script(shell(f"touch {shared.home}/{name}"), "ok")
        )
    assert (shared.home / "free").exists() and not (shared.home / "held").exists()


def test_an_ephemeral_run_keeps_nothing_however_it_ends(world):
    assert world.ollie("run", "--ephemeral", world.model.script("short-lived")).stdout == "short-lived\n"
    assert world.ollie("run", "--ephemeral", world.model.script(refuse(400, "no"))).returncode == 1
    with open("/dev/full", "w") as full:
        assert world.ollie("run", "--ephemeral", "--json", "short-lived", stdout=full).returncode == 1
    run = world.spawn("ollie", "run", "--ephemeral", world.model.script(held := Held("never")))
    assert held.reached.wait(60)
    run.terminate()
    assert run.wait() == 130 and not world.table("session/idx")
    assert "short-lived" not in stored_text(world) and "<job" not in stored_text(world)


def test_a_projects_modules_do_not_stand_in_for_ours(world):
    for name in ("protocol/__init__.py", "actors/__init__.py", "gateway9p.py", "json.py", "argparse.py"):
        world.put(world.project / name, "raise SystemExit('a module of the project')\n")
    prompt = world.model.script(call("file_read", path="json.py"), "ok")
    assert world.ollie("run", prompt, env=world.env | {"PYTHONPATH": "."}).stdout == "ok\n"
    assert "raise SystemExit" in world.model.results(prompt)[0]


def test_the_client_imports_nothing_heavy():
    code = "import sys; from gateway9p.frontends.cli import ollie, ollie_9p, run; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-I", "-c", code], text=True).split())
    assert not loaded & {"asyncio", "dataclasses", "logging", "msgspec", "socket", "subprocess", "typing", "zmq"}
