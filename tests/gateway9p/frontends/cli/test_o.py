"""`o`, and its panes in a real tmux."""

import shlex

from support.hosted import need
from support.model import Held, attempts, shell
from support.world import eventually


def test_files_and_verbs_are_found_from_a_place(world):
    def o(*words, fails=0, **options):
        done = world.command("o", *words, **options)
        assert done.returncode == fails, done.stderr
        return done.stderr if fails else done.stdout

    assert "ollie start" in o("ls", fails=1)
    agent = world.agent()
    assert o("prompt", "-w", input=world.model.script("Hello.")) == "Hello.\n"
    assert o("s/a", "prompt", "/model") == o("s", "ctl", "model") == "m\n"
    assert "Hello." in o("s", "read", "-l", "log")
    o("s/a", "write", "plan", "first", "this")
    o("s", "write", "plan", input="the session's")
    assert (world.read(f"{agent}/plan"), world.read("session/s/plan")) == ("first this\n", "the session's")
    assert "first this" in o("status") and "chat.raw" in o("s/a", "ls").split()
    o("s/a", "ctl", "pause")
    assert "ctl resume" in world.command("o", "prompt", "later").stderr

    variables = world.env | dict(pair.split("=") for pair in o("s/a", "env").split()[1:])
    world.write(f"{agent}/name", "renamed")
    assert o("read", "name", env=variables) == "renamed\n"

    assert "o SESSION/AGENT" in o("read", "chat", fails=2) and "o SESSION/AGENT" in o("ctl", "clear", fails=2)
    assert "did you mean read" in o("raed", "log", fails=2)
    assert "one line" in o("s", "ctl", "name x\nkill", fails=2)
    assert "is a variable unset" in o("", "ctl", "kill", fails=2)
    assert "there is no s/b" in o("s/b", "ls", fails=1)
    assert o("open") == "s/renamed\n" != (other := o("open", "-n"))
    assert other.partition("/")[0] in o("prompt", "whose?", fails=2)


def test_the_panes_chat_approve_and_outlast_a_restart(world):
    need("tmux", "tmux")
    name = "#(touch${IFS}made)#{pid};"
    world.agent(session=name)

    def tmux(*words):
        return world.command("tmux", "-S", world.root / "tmux", *words).stdout

    def wait_for_text(pane, text):
        eventually(lambda: text in tmux("capture-pane", "-pJ", "-t", f":1.{pane}"))

    def enter(text):
        tmux("send-keys", "-t", ":1.1", text, "Enter")

    # The server's environment leads to no service, as when it was started long before.
    command = f"XDG_RUNTIME_DIR={world.runtime} o {shlex.quote(name)} tui; exec cat"
    tmux("-f", "/dev/null", "new-session", "-d", "-x", "160", "-y", "50", "-e", "XDG_RUNTIME_DIR=/none", command)
    wait_for_text(1, ">")
    assert f"{name}/a" in tmux("list-windows", "-F", "#W")
    reply = attempts(Held("lost", "One, two"), "One, two, three.")
    enter(world.model.script(shell(f"touch {world.home}/outside", bypass=True), reply))
    wait_for_text(2, "waits for approval")
    enter("/approve")
    wait_for_text(0, "One, two")
    world.restart()
    wait_for_text(0, "One, two, three.")
    assert tmux("capture-pane", "-pJ", "-t", ":1.0").count("One") == 1 and (world.home / "outside").exists()
    enter(world.model.script(never := Held("never")))
    assert never.reached.wait(30)
    wait_for_text(2, "thinking")
    tmux("send-keys", "-t", ":1.1", "C-c")
    wait_for_text(0, "stopped")
    tmux("send-keys", "-t", ":1.1", "C-d")
    eventually(lambda: tmux("list-windows", "-F", "#I") == "0\n")
    assert not (world.project / "made").exists()
