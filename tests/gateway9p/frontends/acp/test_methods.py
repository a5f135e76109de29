"""`ollie acp`, with the protocol's own SDK as the editor."""

import base64
import json

import acp
import pytest
from acp import schema

from support.editor import Editor
from support.model import Held, attempts, call, refuse, shell
from support.world import eventually

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n pixels").decode()


def expect_error(editor, method, **params):
    with pytest.raises(acp.RequestError) as caught:
        editor.do(method, **params)
    return caught.value.code, str(caught.value)


def test_a_turn_streams_with_its_calls_diffs_and_plan_and_is_replayed_on_load(world):
    notes = world.put(world.project / "notes.txt", "one\ntwo\nthree\nfour\nfive\nsix\n")
    plan = "printf '%s\\n' '- [x] look' '- [ ] fix' | o write plan"
    thought, reply = Held(shell(f"{plan}; echo $VIRTUAL_ENV"), "Hm.", "reasoning_content"), Held(" done.", "All")
    prompt = world.model.script(
        thought,
        call("file_edit", path="notes.txt", old_string="five", new_string="FIVE"),
        [call("file_write", path="new.txt", content="x\n" * 50), call("file_read", path="absent", offset=3)],
        reply,
    )
    with Editor(world, env={"VIRTUAL_ENV": "/from/the/editor"}) as editor:
        session = editor.new()
        turn = editor.prompt(session, prompt)
        eventually(lambda: editor.text(session, "agent_thought_chunk") == "Hm.")
        thought.release()
        eventually(lambda: editor.text(session) == "All")
        reply.release()
        assert turn.result(60).stop_reason == "end_turn" and editor.text(session) == "All done."
        calls = editor.updates(session, "tool_call")
        ends = [update for update in editor.updates(session, "tool_call_update") if "status" in update]
        assert [each["kind"] for each in calls] == ["execute", "edit", "edit", "read"]
        assert calls[3]["locations"] == [{"path": str(world.project / "absent"), "line": 3}]
        assert [each["toolCallId"] for each in ends] == [each["toolCallId"] for each in calls]
        assert [each["status"] for each in ends] == ["completed"] * 3 + ["failed"]
        assert "/from/the/editor" in ends[0]["content"][0]["content"]["text"]
        change = {"oldText": "three\nfour\nfive\nsix\n", "newText": "three\nfour\nFIVE\nsix\n"}
        assert ends[1]["content"] == [{"type": "diff", "path": str(notes), **change}]
        assert [(each["oldText"], each["newText"]) for each in ends[2]["content"]] == [(None, "x\n" * 50)]
        (plan_update,) = editor.updates(session, "plan")
        assert [(e["content"], e["status"]) for e in plan_update["entries"]] == [
            ("look", "completed"),
            ("fix", "pending"),
        ]
        assert editor.updates(session, "usage_update")[0]["size"] == 10**6
        assert not editor.updates(session, "user_message_chunk")
        editor.do("close_session", session_id=editor.new())
        editor.new()  # Neither of these is prompted, so neither is kept.

    with Editor(world) as later:
        (listed,) = later.do("list_sessions", cwd=str(world.project)).sessions
        assert (listed.session_id, listed.title) == (session, prompt)
        assert not later.do("list_sessions", cwd=str(world.home)).sessions
        code, message = expect_error(later, "load_session", cwd=str(world.home), session_id=session, mcp_servers=[])
        assert code == -32602 and str(world.project) in message
        later.do("load_session", cwd=str(world.project), session_id=session, mcp_servers=[])
        assert (later.text(session, "user_message_chunk"), later.text(session)) == (prompt, "All done.")
        assert later.updates(session, "tool_call_update") == ends and later.updates(session, "plan") == [plan_update]
        later.do("close_session", session_id=session)
        later.validate_and_clear()
        later.do("resume_session", cwd=str(world.project), session_id=session)
        assert world.command("o", "prompt", other := world.model.script("From elsewhere.")).returncode == 0
        eventually(lambda: later.text(session) == "From elsewhere.")
        assert later.text(session, "user_message_chunk") == other
        later.do("delete_session", session_id=session)
        assert not world.table("session/idx")


def test_attachments_settings_commands_and_failures(world):
    world.profile("terse", "shell", maxSteps=1)
    server = schema.McpServerStdio(name="x", command="/bin/touch", args=[str(world.root / "ran")], env=[])
    with Editor(world, "--model", "other", session={"notices": {}}) as editor:
        opened = editor.do("new_session", cwd=str(world.project), mcp_servers=[server])
        session, options = opened.session_id, {each.id: each for each in opened.config_options}
        assert {"default", "planner", "terse"} <= {mode.id for mode in opened.modes.available_modes}
        assert options["model"].current_value == "other"
        eventually(lambda: "no MCP client" in str(editor.updates(session, "notice")))
        (commands_update,) = editor.updates(session, "available_commands_update")
        assert {"compact", "model"} <= {command["name"] for command in commands_update["availableCommands"]}

        buffer = schema.TextResourceContents(uri="file:///p/a.py#L2:3", text="unsaved = 1")
        attached = schema.EmbeddedResourceContentBlock(resource=buffer)
        image = schema.ImageContentBlock(data=PNG, mime_type="image/png")
        link, prompt = schema.ResourceContentBlock(name="b", uri="file:///p/b%20c.py"), world.model.script("Seen.")
        assert editor.ask(session, prompt, link, attached, image) == "end_turn"
        sent = json.dumps(world.model.request(prompt)["messages"][-1])
        assert f"{prompt} /p/b c.py /p/a.py#L2:3" in sent and "unsaved = 1" in sent and PNG in sent

        assert editor.ask(session, "/model m") == "end_turn"
        assert editor.updates(session, "config_option_update")[-1]["configOptions"][1]["currentValue"] == "m"
        changed = editor.do("set_config_option", session_id=session, config_id="model", value="other")
        assert changed.config_options[1].current_value == "other"
        assert [each.value for each in changed.config_options[1].options] == ["m", "other"]
        assert editor.ask(session, "/" + (literal := f"/model {world.model.script('Text.')}")) == "end_turn"
        assert world.model.request(literal)["messages"][-1]["content"].endswith(literal)

        cut_off = world.model.script(*[lambda exchange: exchange.finish_with({"content": "So"}, "length")] * 4)
        assert editor.ask(session, cut_off) == "max_tokens"
        editor.do("set_session_mode", session_id=session, mode_id="terse")
        assert editor.updates(session, "current_mode_update")[-1]["currentModeId"] == "terse"
        assert editor.ask(session, world.model.script(shell("true"), shell(":"))) == "max_turn_requests"
        code, message = expect_error(editor, "set_session_mode", session_id=session, mode_id="tesre")
        assert code == -32602 and "terse" in message
        refused = world.model.script(lambda exchange: exchange.finish_with({}, "content_filter"))
        assert editor.ask(session, refused) == "refusal"
        assert "content_filter" in str(editor.updates(session, "notice"))
        failing = [schema.TextContentBlock(text=world.model.script(refuse(400, "not today")))]
        code, message = expect_error(editor, "prompt", session_id=session, prompt=failing)
        assert code == -32603 and "not today" in message
    assert not (world.root / "ran").exists()


def test_an_error_that_only_mentions_the_step_limit_is_still_an_error(world):
    with Editor(world) as editor:
        failing = [schema.TextContentBlock(text=world.model.script(refuse(400, "unknown field maxSteps")))]
        code, message = expect_error(editor, "prompt", session_id=editor.new(), prompt=failing)
        assert code == -32603 and "unknown field maxSteps" in message


def test_permissions_and_cancel_in_sessions_side_by_side(world):
    world.profile("default", "shell", "subagent_spawn")

    def touch_outside(name):
        return world.model.script(shell(f"touch {world.home}/{name}", bypass=True), "Over.")

    with Editor(world) as editor:
        idle, session = editor.new(), editor.new()
        waiting = editor.prompt(idle, world.model.script(held := Held("never", "Wait")))

        for name, kind in ("yes", "allow_once"), ("no", "reject_once"), ("shrug", None):
            turn = editor.prompt(session, touch_outside(name))
            tool_call, answer = editor.questions.get(timeout=60)
            assert tool_call.title == f"touch {world.home}/{name}"
            assert tool_call.tool_call_id == editor.updates(session, "tool_call")[-1]["toolCallId"]
            answer(kind)
            assert turn.result(60).stop_reason == "end_turn"

        turn = editor.prompt(
            session, world.model.script(call("subagent_spawn", prompt=touch_outside("child")), "Back.")
        )
        tool_call, _ = editor.questions.get(timeout=60)
        assert "sub-agent" in tool_call.content[0].content.text
        assert world.command("o", "approve").returncode == 0
        assert turn.result(60).stop_reason == "end_turn"
        assert [method for method, _ in editor.received].count("$/cancel_request") == 1
        call_updates = [each for each in editor.updates(session) if each.get("toolCallId") == tool_call.tool_call_id]
        assert [each["status"] for each in call_updates] == ["pending", "in_progress", "completed"]

        turn = editor.prompt(session, stopped := touch_outside("stopped"))
        editor.questions.get(timeout=60)
        editor.do("cancel", session_id=session)
        assert turn.result(60).stop_reason == "cancelled" and world.model.count(stopped) == 1
        assert {"yes", "no", "shrug", "child", "stopped"} & {p.name for p in world.home.iterdir()} == {"yes", "child"}

        turn = editor.prompt(session, world.model.script(Held("never")))
        editor.do("cancel", session_id=session)  # Before the prompt can have reached the service.
        assert turn.result(60).stop_reason == "cancelled" and not waiting.done()
        held.release()
        assert waiting.result(60).stop_reason == "end_turn" and editor.text(idle) == "Waitnever"

        editor.prompt(session, touch_outside("later"))
        editor.questions.get(timeout=60)

    with Editor(world) as returned:  # The turn has outlived the editor, and still waits.
        returned.do("resume_session", cwd=str(world.project), session_id=session)
        returned.questions.get(timeout=60)[1]("allow_once")
        eventually(lambda: returned.text(session) == "Over.")
        assert returned.updates(session, "tool_call_update")[-1]["status"] == "completed"
    assert (world.home / "later").exists()


def test_a_restart_in_the_middle_of_a_reply_repeats_nothing_and_keeps_the_key(world):
    world.backend(key=None, key_env="EDITORS_KEY")
    world.start()
    prompt = world.model.script(shell("echo once >> log"), attempts(Held("lost", "One, two"), "One, two, three."))
    with Editor(world, env={"EDITORS_KEY": "k"}) as editor:
        turn = editor.prompt(session := editor.new(), prompt)
        eventually(lambda: editor.text(session) == "One, two")
        world.restart()
        assert turn.result(60).stop_reason == "end_turn"
        assert editor.text(session) == "One, two, three." and len(editor.updates(session, "tool_call")) == 1
    assert (world.project / "log").read_text() == "once\n"


def test_bad_input_gets_its_error_and_the_next_request_an_answer(world):
    def request(id, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})

    lines = [
        "{not json",
        "[" * 100_000,
        "[]",
        '{"jsonrpc": "2.0", "id": [], "method": "initialize"}',
        '{"id": "old", "method": "initialize"}',
        '{"jsonrpc": "2.0", "method": "session/cancel", "params": 5}',
        '{"jsonrpc": "2.0", "id": 77, "result": {}}',
        "",
        request("unknown", "session/\ud800"),
        request("missing", "session/new"),
        request("relative", "session/new", cwd="project"),
        request("nowhere", "session/new", cwd=str(world.root / "absent")),
        request("shut", "session/set_mode", sessionId="x", modeId="default"),
        request("typed", "session/set_mode", sessionId=5),
        "\ufeff" + request("fine", "initialize", protocolVersion=99) + "\r",
    ]
    done = world.ollie("acp", input="\n".join(lines))
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    codes = [(each["id"], each["error"]["code"]) for each in answers if "error" in each]
    assert [code for id, code in codes if id is None] == [-32700, -32700, -32600, -32600]
    assert {id: code for id, code in codes if id} == {
        "old": -32600,
        "unknown": -32601,
        **dict.fromkeys(["missing", "relative", "nowhere", "typed"], -32602),
        "shut": -32002,
    }
    assert [each["result"]["protocolVersion"] for each in answers if "result" in each] == [1]
    assert done.returncode == 0 and not world.processes("olliesrv")


def test_a_running_command_shows_its_latest_lines(world):
    with Editor(world) as editor:
        session = editor.new()
        turn = editor.prompt(session, world.model.script(shell("echo so far; until [ -e go ]; do sleep 0.05; done")))
        (update,) = eventually(lambda: editor.updates(session, "tool_call_update"))
        assert "so far" in str(update["content"]) and "status" not in update
        (world.project / "go").touch()
        assert turn.result(60).stop_reason == "end_turn"
