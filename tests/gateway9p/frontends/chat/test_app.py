"""The chat as a person meets it: in tmux, with a real service. Only the model is scripted."""

import itertools
import json
import re
import shutil
import socket

import pytest

from support.model import Held, call, shell
from support.stored import store_long_history
from support.tmux import Pane
from support.world import eventually

READY = "› Ask for anything"
WORKING = "Esc stops"
_numbers = itertools.count()


@pytest.fixture
def chat(shared):
    """Opens chats on one session, whose agent is `chat.agent`."""
    panes = []
    name = f"chat{next(_numbers)}"

    def open_chat(*options, **more):
        panes.append(Pane(shared, "ollie", "--session", name, *options, **more))
        return panes[-1]

    open_chat.agent = shared.agent(session=name)
    yield open_chat
    for pane in panes:
        pane.do("kill-session")


def wait_for_prompts(world, agent, count):
    return eventually(lambda: len(prompts := world.texts(agent, "user")) >= count and prompts)


def test_a_turn_streams_into_the_scrollback_once_and_stays_text(shared, chat):
    shared.put(shared.project / "calc.py", "x = 1\n")
    code = "".join(f"line_{n} = {n}\n" for n in range(40))
    held = Held("```\n\nAll **done**, 日本語\x1b]2;owned\x07\x1b[2J.", before=f"```python\n{code}")
    edit = call("file_edit", path="calc.py", old_string="1", new_string="2")
    pane = chat()
    # Typed before the chat has drawn anything.
    pane.enter(shared.model.script(shell(r"printf 'one\n\033]2;owned\007two\nthree'"), edit, held))
    pane.shows("line_39", WORKING)
    assert "line_0 " in pane.everything() and "line_0 " not in pane.screen()
    held.release()
    pane.shows("All done, 日本語.", READY, "m · 0% of 1M · cost unknown")
    everything = pane.everything()
    coloured = pane.screen("-S", "-", "-e")
    assert re.findall(r"line_(\d+)", everything) == [str(n) for n in range(40)]
    assert re.search(r"● shell printf .* · 3 lines\n● file_edit calc.py\n", everything)
    assert "\x1b[31m-x = 1" in coloured and "\x1b[32m+x = 2" in coloured and "\x1b[33m39" in coloured
    pane.press("C-o")
    pane.shows("whole output of")
    pane.enter("printf")
    pane.shows("  one\n  two\n  three\n")
    assert "owned" not in pane.do("display", "-p", "#{pane_title}")

    plain = chat(NO_COLOR=1)
    plain.shows("All done")
    assert "+x = 2" in plain.everything() and not re.search(r"\[(\d+;)*[39][0-8][;m]", plain.screen("-S", "-", "-e"))


def test_drafts_are_written_pasted_recalled_edited_and_completed(shared, chat):
    editor = shared.put(shared.root / "editor", '#!/bin/sh\necho " and more" >> "$1"\n', 0o755)
    shared.put(shared.project / "deep/down/notes.txt", "")
    pane = chat(EDITOR=editor)
    agent = chat.agent
    large = "".join(f"row {n} 語\n" for n in range(5000))
    pane.shows(READY)
    pane.press("one", "M-Enter", "two", "C-j", "three", "Enter")
    wait_for_prompts(shared, agent, 1)
    pane.paste(large)
    pane.shows("[paste 1: 5,000 lines]")
    pane.press("Enter")
    pane.shows("5,000 lines,")
    pane.paste("not\nmarked\n", marked=False)
    pane.shows("› not\n  marked")
    pane.press("C-c", "C-r", "thr")
    pane.shows("history: thr")
    pane.press("Enter", "C-g")
    pane.shows("three and more")
    pane.type(" @ddno")
    pane.shows("▸ deep/down/notes.txt")
    pane.press("Tab", "Enter")
    assert wait_for_prompts(shared, agent, 3) == [
        "one\ntwo\nthree",
        large,
        "one\ntwo\nthree and more @deep/down/notes.txt ",
    ]
    pane.type("/mode")
    pane.shows("▸ /model ")
    pane.press("Tab", "ot")
    pane.shows("▸ other")
    pane.press("Tab", "Enter")
    pane.shows("other · ")
    pane.enter("/modle x")
    pane.shows("there is no /modle; did you mean model?")
    pane.enter("//model is a word")
    assert wait_for_prompts(shared, agent, 4)[3] == "/model is a word"
    pane.press("Up", "Up")
    pane.shows("› /modle x")


def test_help_is_short_and_the_rest_is_one_step_away(chat):
    pane = chat()
    pane.enter("/help")
    shown = pane.shows("/help all", READY)
    assert all(text in shown for text in ("Ollie 0", "/undo", "Ctrl-S")) and "/peeradd" not in shown
    pane.enter("/help PEER")
    assert "/peerdel AGENT" in pane.shows("/peeradd AGENT")
    pane.enter("/help all")
    pane.shows("Ctrl-G")
    assert "/tool_load" in pane.everything()
    pane.enter("/help zebra")
    pane.shows("no command or key mentions zebra")


def test_a_command_shows_its_latest_lines_and_a_turn_its_changed_files(shared, chat):
    for name in "abcd":
        shared.put(shared.project / f"{name}.cfg", "old\n")
    printing = r"seq -f line%g 500; printf '\033]2;owned\007\033[31m10%%\r55%%'; until [ -e go ]; do sleep 0.05; done"
    pane = chat()
    pane.enter(shared.model.script(shell(printing + "; rm go"), shell("sed -i s/old/new/ ?.cfg"), "edited"))
    shown = pane.shows("  │ line500\n  │ 55%\n", WORKING)
    assert "line490" not in shown and "owned" not in pane.do("display", "-p", "#{pane_title}")
    (shared.project / "go").touch()
    pane.shows("• edited", "4 files changed: a.cfg, b.cfg, c.cfg, d.cfg", READY)
    assert "line500" not in pane.everything()


def test_diff_shows_the_whole_job_or_its_last_turn(shared, chat):
    pane = chat(height=50)
    pane.enter("/diff")
    pane.shows("This job has changed no file.")
    for word in ("early", "late"):
        shared.results(chat.agent, shell(f"echo {word} >{word}.txt"))
    pane.enter("/diff last")
    assert "+early" not in pane.shows("+late", "Your last turn changed 1 file.")
    pane.enter("/diff")
    assert pane.shows("+early", "This job has changed 2 files.").count("+late") == 2


def test_background_processes_are_counted_listed_and_ended(shared, chat):
    pane = chat()
    pane.enter("/ps")
    pane.shows("There is no background process")
    server = shell("echo port $((4000 + 2)); sleep 100", background=True)
    pane.enter(shared.model.script(server, shell("sleep 101", background=True), "both run"))
    pane.shows("• both run", "2 in the background")
    pane.until(lambda shown: "│ port 4002" in shown or pane.enter("/ps"))
    pane.enter("/ps stop")
    pane.shows("Stop which process?")
    pane.enter("101")
    assert "system-proc" not in pane.shows("✗ background sleep 101 · was killed", "1 in the background")
    pane.enter("/ps kill")
    pane.loses("in the background (")
    pane.enter("/ps nothing")
    pane.shows("there is no background process nothing")


def test_two_terminals_queue_steer_and_stop_the_same_work(shared, chat):
    first = chat()
    second = chat(width=100)
    first.enter(prompt := shared.model.script(held := Held(shell("true")), Held("never", before="so far")))
    second.shows(prompt, WORKING)
    first.enter("afterwards")
    second.shows("queued: afterwards")
    second.press("Up")
    first.loses("afterwards")
    second.shows("› afterwards")
    second.enter(" please")
    first.shows("queued: afterwards please")
    first.press("turn left", "C-s")
    second.shows("steering: turn left")
    held.release()
    second.shows("so far")
    assert shared.model.request(prompt)["messages"][-1]["content"] == "turn left"
    second.press("Escape")
    for pane in (first, second):
        pane.shows("• ok", READY)
        assert re.search("(?s)› turn left.*• so far.*Stopped.*› afterwards please", pane.loses("queued"))


def test_an_approval_takes_only_an_answer_that_was_meant_for_it(shared, chat):
    def waiting():
        return shared.table(f"bypass/pending/{chat.agent.split('/')[1]}")

    target = shared.home / "outside"
    pane = chat()
    held = Held(shell(f"touch {target} #\x1b[2K\r", bypass=True))
    pane.enter(prompt := shared.model.script(held, shell(f"touch {target}", bypass=True), "through"))
    pane.shows(WORKING)
    pane.type("y")
    pane.shows("› y")
    held.release()
    pane.shows(rf"│ touch {target} #\x1b[2K\r", "y and Enter approves")
    pane.press("Enter")
    pane.shows("not typed for this request")
    assert waiting() and not target.exists()
    pane.shows("› y or n")
    pane.enter("not like that")
    pane.shows("denied: not like that", f"│ touch {target}\n", "› y or n")
    pane.enter("y")
    pane.shows("approved: by the owner", "through")
    assert target.exists() and "not like that" in shared.model.results(prompt)[0]


def test_a_plan_is_made_read_only_and_then_carried_out(shared, chat):
    pane = chat("--yolo")
    pane.shows("no sandbox")
    pane.enter("/plan " + shared.model.script(shell("touch planned"), "the plan"))
    pane.shows("• the plan", "plan (read-only)", "/go carries it out")
    assert not (shared.project / "planned").exists()
    shared.write(f"{chat.agent}/plan", "- [x] look\n- [ ] touch\x1b[2J it\n")
    pane.enter("/go " + (prompt := shared.model.script(shell("touch planned"), "made")))
    assert "read-only)" not in pane.shows("• made", "no sandbox", "Plan 1 of 2 · next: touch it")
    assert (shared.project / "planned").exists() and "the plan" in json.dumps(shared.model.request(prompt))
    pane.press("BTab")
    pane.shows("plan (read-only)")


def test_a_turn_is_looked_at_undone_and_forked(shared, chat):
    shared.put(shared.project / "shot.png", b"\x89PNG\r\n\x1a\n pixels")
    pane = chat()
    summary = Held("in short")
    pane.enter("/image shot.png")
    pane.shows("1 attached")
    pane.enter(prompt := shared.model.script(shell("echo regret > made"), "written"))
    assert "attached" not in pane.shows("• written", READY)
    assert "data:image/png" in json.dumps(shared.model.request(prompt))
    eventually(lambda: shared.read(f"{chat.agent}/state") == "idle\n")
    pane.enter("/diff")
    pane.shows("+regret")
    assert "\x1b[32m+regret" in pane.screen("-e")
    pane.enter("/undo")
    eventually(lambda: not (shared.project / "made").exists())
    pane.enter("!printf $((6 * 7)); exit 3")
    assert pane.shows("\n42\n", "It ended with 3.", "Undid").count("Undid") == 1
    shared.model.brain = lambda exchange: summary
    pane.enter("/redo")
    eventually((shared.project / "made").exists)
    pane.enter("/compact")
    assert summary.reached.wait(30)
    pane.press("Escape")
    pane.shows("No longer waiting for /compact")
    shared.model.brain = lambda exchange: None
    summary.release()
    pane.enter("/fork")
    pane.shows("Forked as")
    pane.enter(shared.model.script("elsewhere"))
    pane.shows("• elsewhere")
    assert "elsewhere" not in shared.texts(chat.agent)
    pane.enter("/qui")
    name = re.search(r"ollie --session (\S+/\S+)", pane.shows("[exit 0]"))[1]
    assert "elsewhere" in shared.texts(fork := "session/" + name.replace("/", "/agent/"))
    shared.session("unused")
    shared.ollie("run", "--continue", shared.model.script("still in the fork"))
    shared.ollie("run", "--session", name.partition("/")[0], shared.model.script("back"))
    shared.ollie("run", "--continue", shared.model.script("still back"))
    assert shared.texts(fork)[-1] == "still in the fork" and shared.texts(chat.agent)[-1] == "still back"


def test_sub_agents_show_their_progress_and_a_resize_leaves_no_debris(shared):
    shared.profile("boss", "shell", "subagent_spawn")
    task = shared.model.script(shell("echo " + "long " * 20), held := Held("found"))
    pane = Pane(shared, "sh", "-c", "seq 30; ollie --agent boss", width=120)
    pane.shows(READY)
    pane.enter(shared.model.script(call("subagent_spawn", prompt=task, inherit=False), "over"))
    pane.shows("○ subagent_spawn", "· 1 call · shell echo long")
    for width in (40, 100):
        pane.do("resize-window", "-x", str(width))
        pane.until(lambda shown, width=width: re.search(rf"(?m)^  ↳.{{{width - 5}}}…$", shown))
    held.release()
    pane.shows("• over", READY)
    assert [line[:7] for line in pane.everything().split("\n") if line.strip()][30:-1] == [
        *("Ollie 0", "› pleas", "● subag", "• over", "› Ask f")
    ]


def test_work_goes_on_after_leaving_and_through_a_restart(world):
    world.backend(key=None, key_env="ITS_KEY")
    world.start()
    pane = Pane(world, "ollie", "--model", "other")
    pane.shows("$ITS_KEY is not set")
    eventually(lambda: world.table("session/idx"))
    pane.do("kill-session")
    eventually(lambda: not world.table("session/idx"))  # Nothing was said, so nothing is kept.

    pane = Pane(world, "ollie", ITS_KEY="sk-mine", TZ="Mine/Zone")
    pane.enter(prompt := world.model.script(shell("echo $TZ"), first := Held("finished alone")))
    pane.shows("· Mine/Zone", WORKING)
    pane.press("C-d")
    pane.shows("The work goes on. To come back: ollie --session", "[exit 0]")

    pane = Pane(world, "ollie", "--resume", ITS_KEY="sk-mine")
    pane.shows(f"▸ {prompt}", "working · ")
    first.release()
    pane.press("Enter")
    pane.shows("finished alone")
    pane.enter(prompt := world.model.script(second := Held("and after it")))
    assert second.reached.wait(30)
    world.stop()
    pane.shows("The service is stopped")
    second.release()
    world.start()
    shown = pane.shows("and after it", READY)  # The key that the restart forgot was handed over again.
    assert shown.count("finished alone") == shown.count(prompt) == 1
    assert world.model.request(prompt)["headers"]["Authorization"] == "Bearer sk-mine"

    pane.enter("/new")
    pane.shows("A new conversation")
    pane.enter(prompt := world.model.script("afresh"))
    pane.shows("• afresh")
    assert "finished alone" not in json.dumps(world.model.request(prompt)) and len(world.table("session/idx")) == 2


def test_the_picker_follows_a_project_that_has_moved(world):
    world.ollie("run", prompt := world.model.script("said before"))
    world.project = world.project.rename(world.root / "renamed")
    pane = Pane(world, "ollie", "--resume")
    assert "Moved here" not in pane.shows(f"▸ {prompt}")
    pane.press("Enter")
    pane.shows("said before", "The project has moved")
    pane.do("kill-session")

    old = world.project
    world.project = shutil.copytree(old, world.root / "copied")
    shutil.rmtree(old)
    pane = Pane(world, "ollie", "--resume")
    pane.shows(f"▸ Moved here from {old}?")
    pane.press("Enter")
    pane.shows("Is this the project")
    pane.enter("yes")
    pane.shows(f"▸ {prompt}")
    pane.press("Enter")
    pane.shows("said before", READY)
    pane.enter(world.model.script(shell("basename $PWD")))
    pane.shows("· copied")


@pytest.fixture
def closed_port():
    """A port of the test's own, at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def test_a_first_run_leads_to_a_backend_that_answers(world, closed_port):
    (conf := world.config / "backends.conf").unlink()
    world.env["OLLAMA_HOST"] = f"127.0.0.1:{closed_port.getsockname()[1]}"
    pane = Pane(world, "ollie", world.model.script("it works"))
    pane.shows("Ollie needs a model")
    pane.enter("another")
    pane.shows("Its address")
    pane.enter(world.env["OLLAMA_HOST"])
    pane.shows("Its key")
    pane.press("Enter")
    pane.shows("cannot connect", "› Type to narrow")
    assert not conf.exists()
    pane.enter("another")
    pane.shows("Its address")
    pane.enter(world.model.url)
    pane.shows("Its key")
    pane.type("sk-typed")
    pane.shows("› ********")
    pane.press("Enter")
    pane.shows("Which model?")
    pane.enter("other")
    pane.shows("is now the default", "• it works", "other · ")
    assert re.search(rf"url = {world.model.url}\nkey_env = OLLIE_KEY_\w+\nmodel = other", conf.read_text())
    files = [path for path in world.home.rglob("*") if path.is_file()]
    assert not any(b"sk-typed" in path.read_bytes() for path in files)


def test_a_long_history_opens_at_its_end(world):
    store_long_history(world, 10_000)
    pane = Pane(world, "ollie", "--continue")
    pane.shows("answer 4999", READY, "m · ")
    everything = pane.everything()
    assert "Earlier parts are left out" in everything and everything.count("• answer") == 100
    pane.enter("/history")
    eventually(lambda: pane.everything().count("answer 4999") == 2)
    assert pane.everything().count("• answer") == 5100


def test_without_a_terminal_or_with_wrong_options_it_says_what_to_do(shared):
    for words in ((), ("--continue",), ("chat",)):
        done = shared.ollie(*words)
        assert done.returncode == 2 and "needs a terminal" in done.stderr and "ollie run" in done.stderr
    before = shared.table("session/idx")
    Pane(shared, "ollie", "--agent", "planer").shows("did you mean planner?", "[exit 2]")
    assert len(shared.table("session/idx")) == len(before)
