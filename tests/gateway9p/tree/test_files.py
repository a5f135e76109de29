"""What each file and ctl verb does."""

import json
import uuid

import pytest

from protocol import __version__
from protocol.errors import NotFound, OllieError
from support.model import Held, refuse, shell
from support.ninep import refused
from support.world import KEY, eventually, meanwhile


def raises_error(text):
    return pytest.raises(OllieError, match=text)


def hold(world, agent, after="done"):
    """Start a turn that stays in the model until it is released."""
    world.write(f"{agent}/prompt", world.model.script(held := Held(after)))
    assert held.reached.wait(60)
    return held


def test_the_lists_at_the_top(shared, agent):
    shared.put(broken := shared.config / "agents/broken.json", "{")
    profiles = dict(shared.table("agents"))
    broken.unlink()
    assert "default" in profiles and "broken.json, line 1" in profiles["broken"]
    assert shared.read("version") == __version__ + "\n"
    assert shared.table("backends")[0] == ["mock", "openai", shared.model.url, "m"]
    assert KEY not in shared.read("backends")
    assert {("m", "mock"), ("other", "mock")} <= {tuple(row[:2]) for row in shared.table("models")}
    assert {"shell", "file_edit"} <= dict(shared.table("tools")).keys()
    shared.ask(agent, "hello")
    assert shared.rdwr("ctl", "invalidate") == ""
    (row,) = (row for row in shared.table("actors") if row[1] == shared.read(f"{agent}/id").strip())
    assert (row[0], row[3]) == ("agent", "0") and int(row[2]) in shared.processes()
    with raises_error("kill idle"):
        shared.rdwr("ctl", "kill everything")


def test_names_and_ids(shared, session):
    id = shared.rdwr(f"{session}/agent/new", "")
    assert uuid.UUID(id).version == 4 and shared.ls(f"{session}/agent") == ["new", "idx", id[:8]]
    session_id = shared.read(f"{session}/id").strip()
    assert shared.read(f"session/{session_id}/agent/{id}/name") == id[:8] + "\n"
    assert shared.table(f"{session}/agent/idx") == [[session_id, id, id[:8], "", "0", "idle", "", "", ""]]
    shared.rdwr(f"{session}/agent/new", "name=taken")
    for path in (session, f"{session}/agent/{id}"):
        for name in ("", ".", "..", "new", "idx", "a/b", "a b", "a\x1b[0m", "a\0", "x" * 300, str(uuid.uuid4())):
            with raises_error("invalid name"):
                shared.write(f"{path}/name", name)
    with raises_error("already exists"):
        shared.write(f"{session}/agent/{id}/name", "taken")
    with raises_error("already exists"):
        shared.session(session.removeprefix("session/"))


def test_an_id_makes_a_request_safe_to_repeat_and_is_no_other_agents(world):
    first, second, id = world.session("first"), world.session("second"), str(uuid.uuid4())
    assert [world.rdwr(f"{first}/agent/new", f"name=kept id={id}") for _ in range(2)] == [id, id]
    for _ in ("at once", "after a restart"):
        with raises_error("belongs to the session first"):
            world.rdwr(f"{second}/agent/new", f"id={id}")
        with raises_error("another agent has that id"):  # Or it would answer, and be removed.
            world.rdwr(f"{first}/agent/new", f"id={id} prompt=hello")
        world.restart()
    assert world.ls(f"{first}/agent") == ["new", "idx", "kept"]
    world.write(f"{first}/ctl", "kill\n")
    assert world.rdwr(f"{second}/agent/new", f"id={id}") == id


def test_a_cwd_must_exist_and_may_have_any_name(shared, session):
    (odd := shared.project / "tab\there 'é'\\").mkdir()
    shared.session("odd", cwd=odd)
    assert next(row[2:6] for row in shared.table("session/idx") if row[1] == "odd") == ["false", "true", "", str(odd)]
    for cwd in ("/no/such/place", "/dev/null", "a\0b", "~\0", "x" * 5000):
        for path in ("session/new", f"{session}/agent/new"):
            with raises_error("invalid cwd"):
                shared.rdwr(path, f"cwd={cwd}")
    assert shared.ls(f"{session}/agent") == ["new", "idx"]


def test_open_fids_survive_renames(shared, nine, session, agent):
    prompt, chat = nine.opened(f"{agent}/prompt"), nine.reading(f"{agent}/chat")
    shared.write(f"{agent}/name", "\ufeffnaïve\r\n")
    shared.connect().rename(session, "moved")
    nine.write(prompt, b"hello")
    assert nine.read(prompt) == b"ok\n" and next(nine.lines(chat)) == "[user] hello"
    assert shared.texts("session/moved/agent/naïve") == ["ok"]
    with pytest.raises(NotFound):
        shared.read(f"{session}/id")


@pytest.mark.parametrize("target", ["agent", "session"])
@pytest.mark.parametrize("how", ["ctl", "remove"])
def test_a_kill_deletes_and_lets_every_reader_go(shared, nine, agent, target, how, request):
    path, journal = request.getfixturevalue(target), shared.journal(agent)
    stale, chat = nine.reading(f"{agent}/state"), nine.reading(f"{agent}/chat")
    asked = meanwhile(shared.ask, agent, shared.model.script(held := Held("never")))
    assert held.reached.wait(60)
    shared.write(f"{path}/ctl", "kill\n") if how == "ctl" else nine.remove(nine.at(path))
    held.release()
    assert "ok" not in list(nine.lines(chat)) and isinstance(asked.exception(60), OllieError)
    with refused("file not found"):
        nine.read(stale)
    assert not journal.exists() and path.rpartition("/")[2] not in shared.ls(path.rpartition("/")[0])


def test_cfg_changes_all_or_nothing_and_reaches_the_model(shared, agent):
    shared.write(f"{agent}/cfg", "model=other temperature=0.5 stop='[\"a b\"]'\n")
    before = shared.read(f"{agent}/cfg")
    for wrong in ("topP=7", "maxSteps=0", "agent=nobody", "backend=nowhere", "cwd=/no/such", "colour=red", "stop=[1"):
        with raises_error("invalid|unknown"):
            shared.write(f"{agent}/cfg", f"model=third {wrong}")
    shared.write(f"{agent}/cfg", before)
    assert shared.read(f"{agent}/cfg") == before
    shared.ask(agent, prompt := shared.model.script("ok"))
    assert [shared.model.request(prompt)[key] for key in ("model", "temperature", "stop")] == ["other", 0.5, ["a b"]]
    shared.write(f"{agent}/cfg", "model=")
    assert shared.pairs(f"{agent}/cfg")["model"] == "m"
    stats = shared.pairs(f"{agent}/stats")
    assert stats["output_tokens"] == "5" and int(stats["input_tokens"]) > 0 < int(stats["ctxsz"])
    assert {"cached_tokens", "cost"} < stats.keys()


def test_env_is_what_tools_get(shared, session, agent):
    shared.write(f"{session}/env", "COLOUR='dark red' SHAPE=round\n")
    shared.write(f"{session}/env", "SHAPE=\nLANG=\n")
    assert shared.pairs(f"{session}/env")["COLOUR"] == "dark red" and "LANG" not in shared.pairs(f"{session}/env")
    assert shared.results(agent, shell('echo "$COLOUR/$SHAPE"'), "ok")[0].strip() == "dark red/"
    for wrong in ("", "COLOUR", "A=\0"):
        with raises_error("invalid"):
            shared.write(f"{session}/env", wrong)


def test_verbs_answer_their_value_and_change_it(shared, agent):
    (inner := shared.project / "inner dir").mkdir()
    shared.profile("bare")

    def ctl(line):
        return shared.rdwr(f"{agent}/ctl", line)

    def tools():
        return [line.split("\t")[0] for line in ctl("tools").splitlines()]

    verbs = ("agent", "backend", "model", "cwd", "name")
    assert [ctl(verb) for verb in verbs] == ["default", "mock", "m", str(shared.project), "a"]
    assert (ctl("model other"), ctl("cwd inner dir"), ctl("agent bare"), tools()) == ("other", str(inner), "bare", [])
    assert "other\tmock" in ctl("models")
    ctl("tool_load shell file_read\ntool_unload shell\nsystemprompt Be terse.")
    assert tools() == ["file_read"] and ctl("systemprompt").startswith("Be terse.")
    errors = {
        "dance": "known: stop, kill",
        "inject": "write `inject TEXT`",
        "kill now": "write `kill`",
        "tool_load shel": "did you mean shell",
        "stop nothing": "no prompt has that id",
    }
    for line, error in errors.items():
        with raises_error(error):
            ctl(line)


def test_prompts_wait_in_order_and_fifo_takes_one_back(shared, agent):
    held = hold(shared, agent)
    for path, text in (("prompt", "first\n"), ("fifo", "second"), ("prompt", "third")):
        shared.write(f"{agent}/{path}", text)
    shared.connect().stat(f"{agent}/fifo")
    assert shared.read(f"{agent}/state") == "thinking\n" and shared.read(f"{agent}/fifo") == "first\n"
    with raises_error("busy"):
        shared.rdwr(f"{agent}/ctl", "clear")
    with raises_error("busy"):
        shared.rdwr("ctl", "kill idle")
    shared.write(f"{agent}/ctl", "stop\n")
    held.release()
    shared.ask(agent, "fourth")
    assert shared.texts(agent, "user")[1:] == ["second", "third", "fourth"] and shared.read(f"{agent}/fifo") == ""


def test_inject_joins_the_turn_and_clear_keeps_the_transcript(shared, agent):
    prompt = shared.model.script(held := Held(shell("true")), "done")
    asked = meanwhile(shared.ask, agent, prompt)
    assert held.reached.wait(60)
    shared.write(f"{agent}/ctl", "inject mind the gap\n")
    held.release()
    assert asked.result(60) == "done" and "mind the gap" in json.dumps(shared.model.request(prompt))
    assert shared.rdwr(f"{agent}/ctl", "compact")
    shared.write(f"{agent}/ctl", "clear\n")
    shared.ask(agent, later := shared.model.script("ok"))
    assert prompt not in json.dumps(shared.model.request(later)) and prompt in shared.texts(agent, "user")


def test_a_turn_that_fails_or_is_stopped_is_an_error_to_its_asker(shared, agent):
    with raises_error("no such luck"):
        shared.ask(agent, shared.model.script(refuse(400, "no such luck")))
    asked = meanwhile(shared.ask, agent, shared.model.script(held := Held("never")))
    assert held.reached.wait(60)
    assert shared.ask(agent, "/stop\n") == "" and str(asked.exception(60)) == "the turn was stopped"
    held.release()
    with raises_error("empty"):
        shared.ask(agent, " \n")


def test_a_prompt_that_is_taken_back_says_so_to_its_asker(shared, session, agent):
    shared.write(f"{session}/ctl", "pause\n")
    asked = meanwhile(shared.ask, agent, "hello")
    assert eventually(lambda: shared.read(f"{agent}/fifo")) == "hello"
    assert str(asked.exception(60)) == "the prompt was taken back before its turn"


def test_a_sub_agent_that_is_stopped_before_its_turn_has_not_failed(shared, session):
    shared.write(f"{session}/ctl", "pause\n")
    asked = meanwhile(shared.rdwr, f"{session}/agent/new", "name=job prompt=hello")
    eventually(lambda: "job" in shared.ls(f"{session}/agent"))
    ((prompt_id, *_),) = eventually(lambda: shared.table(f"{session}/agent/job/queue"))
    shared.write(f"{session}/agent/job/ctl", f"stop {prompt_id}\n")
    assert str(asked.exception(60)) == "the sub-agent was stopped"


def test_only_a_slash_and_a_verb_is_a_command(shared, agent):
    assert shared.ask(agent, "/model other\n") == "other"
    for text in ("//model x", "/etc/hosts is odd", "/modelling", "//etc", " /kill"):
        shared.ask(agent, text)
    assert shared.texts(agent, "user") == ["/model x", "/etc/hosts is odd", "/modelling", "//etc", " /kill"]


def test_turn_is_literal_and_can_be_asked_again(shared, agent):
    once, again = (shared.rdwr(f"{agent}/turn", bom + '{"id": "one"}\n/kill').split("\n") for bom in ("", "\ufeff"))
    assert once[-1] == again[-1] and json.loads(once[-1])["reply"] == "ok"
    assert shared.texts(agent, "user") == ["/kill"]
    for wrong in ("hello", '{"colour": 1}\nx', '{"id": "a b"}\nx', "{}\n", '{"env": {"a=b": ""}}\nx'):
        with raises_error("invalid"):
            shared.rdwr(f"{agent}/turn", wrong)


def test_a_paused_session_holds_its_prompts(shared, session, agent):
    assert shared.rdwr(f"{session}/ctl", "save\ninvalidate\npause") == ""
    shared.write(f"{agent}/prompt", "hello")
    assert shared.read(f"{agent}/state") == "paused\n" and shared.table(f"{session}/agent/idx")[0][5] == "paused"
    assert not shared.texts(agent)
    shared.write(f"{session}/ctl", "resume\n")
    assert eventually(lambda: shared.texts(agent)) == ["ok"]
