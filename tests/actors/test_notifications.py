"""Notifications, against a private session bus with a notification server of the test's own."""

import shutil

import pytest
from jeepney import DBusAddress, HeaderFields, MessageType, message_bus, new_method_return, new_signal
from jeepney.io.blocking import open_dbus_connection

from actors.notifications import OBJECT, SERVICE
from support.model import Held, call, refuse, shell
from support.world import meanwhile

CONFIG = """<busconfig><type>session</type><listen>unix:path={}</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


class Desktop:
    def __init__(self, address):
        self.bus = open_dbus_connection(address)
        self.bus.send_and_get_reply(message_bus.RequestName(SERVICE))

    def next(self, wanted):
        replies = {"GetCapabilities": ("as", (["actions", "body-markup"],)), "Notify": ("u", (7,))}
        while True:
            message = self.bus.receive(timeout=30)
            if message.header.message_type == MessageType.method_call:
                member = message.header.fields[HeaderFields.member]
                self.bus.send(new_method_return(message, *replies.get(member, ())))
                if member == wanted:
                    return message.body

    def press(self, number, key):
        self.bus.send(new_signal(DBusAddress(OBJECT, interface=SERVICE), "ActionInvoked", "us", (number, key)))


@pytest.fixture
def desktop(world):
    if not shutil.which("dbus-daemon"):
        pytest.skip("needs the package dbus-daemon")
    config = world.put(world.root / "bus.conf", CONFIG.format(world.root / "bus"))
    daemon = world.spawn("dbus-daemon", f"--config-file={config}", "--nofork", "--print-address")
    world.env["DBUS_SESSION_BUS_ADDRESS"] = daemon.stdout.readline().strip()
    made = Desktop(world.env["DBUS_SESSION_BUS_ADDRESS"])
    yield made
    made.bus.close()


def test_a_button_answers_and_the_notification_is_taken_down(world, desktop):
    agent = world.agent()
    turn = meanwhile(world.results, agent, shell("echo '<b>' > ~/made", bypass=True))
    *_, body, buttons, _, _ = desktop.next("Notify")
    assert "echo '&lt;b&gt;' &gt; ~/made" in body and buttons == ["approve", "Approve", "deny", "Deny"]
    desktop.press(8, "deny")  # Another program's notification.
    desktop.press(7, "approve")
    assert desktop.next("CloseNotification") == (7,)
    turn.result(30)
    assert (world.home / "made").read_text() == "<b>\n"

    turn = meanwhile(world.results, agent, shell("sleep 2", bypass=True, background=True))
    *_, body, buttons, _, _ = desktop.next("Notify")
    assert body.startswith("[in the background, with no timeout] sleep 2\n") and "approve" in buttons
    desktop.press(7, "deny")
    assert desktop.next("CloseNotification") == (7,)
    assert "denied" in turn.result(30)[0]

    turn = meanwhile(world.results, agent, shell("touch ~/unseen # " + "x" * 200, bypass=True))
    *_, body, buttons, _, _ = desktop.next("Notify")
    assert "o bypass" in body and buttons == ["deny", "Deny"]
    desktop.press(7, "approve")
    assert world.command("o", "deny").returncode == 0
    assert desktop.next("CloseNotification") == (7,)
    assert "denied" in turn.result(30)[0] and not (world.home / "unseen").exists()


def test_a_question_has_a_button_for_each_option_if_all_of_it_is_shown(world, desktop):
    agent = world.agent()
    turn = meanwhile(world.results, agent, call("ask_user", question="Keep <b>?", options=["Keep", "Drop"]))
    *_, summary, body, buttons, _, _ = desktop.next("Notify")
    assert summary == "s has a question" and body.startswith("Keep &lt;b&gt;?\n1. Keep\n2. Drop\n")
    assert buttons[1::2] == ["Keep", "Drop"]
    desktop.press(7, buttons[2])
    assert desktop.next("CloseNotification") == (7,)
    assert turn.result(30) == ["The user answered: Drop"]

    turn = meanwhile(world.results, agent, call("ask_user", question="Keep? " * 50, options=["Keep", "Drop"]))
    *_, body, buttons, _, _ = desktop.next("Notify")
    assert "o questions" in body and buttons == []
    assert world.command("o", "answer", "1").returncode == 0
    assert desktop.next("CloseNotification") == (7,)
    assert turn.result(30) == ["The user answered: Keep"]


def next_notice(desktop):
    _, _, _, summary, body, *_ = desktop.next("Notify")
    return summary, body


def test_a_detached_job_tells_of_each_end_once_and_an_attached_one_does_not(world, desktop):
    def run(name, *steps, options=("-d",)):
        return world.ollie("run", *options, "--session", name, world.model.script(*steps))

    run("good", 'See <a href="x">this</a> &\n\x1b[2Jthat')
    assert next_notice(desktop) == ("good is done", "See &lt;a href=&quot;x&quot;&gt;this&lt;/a&gt; &amp; that")

    # None of these is news: the same ending after a restart, a run that is watched, and a stop.
    world.restart()
    world.write("session/good/ctl", "pause\n")
    run("good", "watched", options=())
    run("halted", held := Held("never"))
    assert held.reached.wait(60)
    world.write("session/halted/ctl", "stop\n")

    run("bad", shell("true", bypass=True), refuse(400, "no such luck"))
    assert next_notice(desktop)[0] == "Run this outside the sandbox?"
    desktop.press(7, "deny")
    summary, body = next_notice(desktop)
    assert summary == "bad has failed" and "no such luck" in body

    world.put(world.config / "workflows/broken", "#!/bin/sh\necho it broke; exit 3\n", 0o755)
    run("team", options=("-d", "--workflow", "broken"))
    assert next_notice(desktop) == ("team has failed", "error: it broke")


def test_a_detached_job_that_has_lost_its_key_needs_you(world, desktop):
    world.backend(key=None, key_env="WORK_KEY")
    prompt = world.model.script(held := Held("done"))
    world.ollie("run", "-d", "--session", "keyed", prompt, env=world.env | {"WORK_KEY": "sk-of-the-caller"})
    assert held.reached.wait(60)
    world.restart()
    summary, body = next_notice(desktop)
    assert summary == "keyed needs you" and "WORK_KEY" in body
