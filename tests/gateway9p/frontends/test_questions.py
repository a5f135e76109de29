"""Each front end shows a model's question, answers it, and clears it when it is answered elsewhere."""

from support.editor import Editor
from support.model import Held, call
from support.tmux import Pane
from support.world import eventually

ASK = call("ask_user", question="Which **data**base?\x1b]2;owned\x07", options=["SQLite", "Postgres"])
ASK_PORT = call("ask_user", question="And the port?")


def answers(world, prompt):
    return [result.removeprefix("The user answered: ") for result in world.model.results(prompt)]


def answer_elsewhere(world, *words):
    assert world.command("o", "answer", *words).returncode == 0


def test_o_needs_an_id_only_when_several_wait(world):
    world.start()
    assert "no question waits" in world.command("o", "answer", "1").stderr
    prompts = {name: world.model.script(ASK) for name in ("s", "t", "u")}
    for name, prompt in prompts.items():
        assert world.ollie("run", "-d", "--session", name, prompt).returncode == 0
    eventually(lambda: len(world.table("questions")) == 3)
    id = world.table("session/s/questions")[0][0]

    listed = world.command("o", "s", "questions").stdout.splitlines()
    assert listed[0].startswith(f"{id}  s/")
    assert listed[1:] == ["    Which **data**base?", "    1. SQLite", "    2. Postgres"]
    assert "2. Postgres" in world.command("o", "s", "status").stdout
    assert "no request waits" in world.command("o", "approve").stderr
    several = world.command("o", "answer", "1")
    assert several.returncode == 1 and id in several.stderr
    assert "answer is missing" in world.command("o", "answer", id).stderr

    assert world.command("o", "answer", id, "2").stdout.endswith("answered: Postgres\n")
    assert world.command("o", "t", "answer", "neither,", "really").returncode == 0
    assert "no question" in world.command("o", "answer", id, "1").stderr  # It must not pass to the one that is left.
    answer_elsewhere(world, "deadbeef")
    assert world.ollie("wait", *prompts).returncode == 0
    assert [answers(world, prompt) for prompt in prompts.values()] == [["Postgres"], ["neither, really"], ["deadbeef"]]


def test_run_asks_on_a_terminal_and_otherwise_says_how_to_answer(world):
    task = world.model.script(ASK_PORT, "Noted.")
    held = Held(ASK)
    prompt = world.model.script(held, call("subagent_spawn", prompt=task), call("ask_user", question="Sure?"), "Over.")
    pane = Pane(world, "ollie", "run", prompt, height=40)
    assert held.reached.wait(30)
    pane.enter("typed ahead")
    pane.shows("typed ahead")
    held.release()
    pane.shows("? Which **data**base?\n  1. SQLite\n  2. Postgres\nType a number or your own answer:")
    pane.enter("")
    pane.until(lambda shown: shown.count("Type a number") == 2)
    pane.enter("2")
    pane.shows("And the port?\nType your answer:")
    pane.enter("5432")
    pane.shows("Sure?\nType your answer:")
    answer_elsewhere(world, "yes")
    pane.shows("Over.", "[exit 0]")
    assert answers(world, prompt) == ["Postgres", "Noted.\n", "yes"] and answers(world, task) == ["5432"]

    run = world.spawn("ollie", "run", "--bypass", "ask", world.model.script(ASK, "Over."))
    hint = next(line for line in run.stderr if line.startswith("Waiting for `o answer "))
    answer_elsewhere(world, hint.split()[4], "1")
    assert run.wait(30) == 0


def test_the_chat_takes_only_a_draft_that_was_begun_for_the_question(world):
    agent = world.agent()
    held = Held([ASK, ASK_PORT])
    tall = call("ask_user", question="".join(f"point {n}\n" for n in range(40)))
    prompt = world.model.script(held, tall, "Over.")
    pane = Pane(world, "ollie", "--session", "s", prompt)
    pane.shows("Esc stops")
    pane.type("an early draft")
    pane.shows("an early draft")
    held.release()
    pane.shows("? Which **data**base?\n  1. SQLite\n  2. Postgres\n", "not for this question")
    pane.press("Enter")
    eventually(lambda: world.table(f"{agent}/queue"))
    assert world.read(f"{agent}/fifo") == "an early draft"

    pane.shows("Type a number or your own answer", "1 more")
    pane.enter("2")
    pane.shows("› Postgres", "And the port?", "Type your answer")
    pane.type("8080")
    pane.shows("› 8080")
    answer_elsewhere(world, "5432")
    pane.shows("The question is printed above", "point 39")
    pane.press("Enter")
    pane.shows("no longer waits")
    pane.press("C-c")
    pane.shows("Type your answer")
    pane.paste("/srv/data\nand more")
    pane.press("Enter")
    pane.shows("Over.")
    assert answers(world, prompt) == ["Postgres", "5432", "/srv/data\nand more"]
    assert world.texts(agent, "user") == [prompt] and "owned" not in pane.do("display", "-p", "#T")


def test_an_editors_next_prompt_is_the_answer(world):
    with Editor(world) as editor:
        session = editor.new()
        prompt = world.model.script([ASK, ASK_PORT], "Over.")
        assert editor.ask(session, prompt) == "end_turn"
        assert "```\nWhich **data**base?\n1. SQLite\n2. Postgres\n```" in editor.text(session)
        assert "port" not in editor.text(session)
        assert editor.ask(session, "2") == "end_turn" and editor.text(session).count("And the port?") == 1
        assert editor.ask(session, "5432") == "end_turn" and editor.text(session).endswith("Over.")
        assert answers(world, prompt) == ["Postgres", "5432"]

        assert editor.ask(session, world.model.script(ASK, "Over again.")) == "end_turn"
        answer_elsewhere(world, "1")
        eventually(lambda: editor.text(session).endswith("Over again."))
        assert editor.ask(session, world.model.script(ASK)) == "end_turn"
        assert editor.ask(session, "/stop") == "end_turn" and world.read("questions") == ""
        assert editor.ask(session, last := world.model.script(ASK_PORT, "Found.")) == "end_turn"

    with Editor(world) as editor:
        editor.do("load_session", session_id=session, cwd=str(world.project), mcp_servers=[])
        eventually(lambda: "And the port?" in editor.text(session))
        assert editor.ask(session, "80") == "end_turn"
        eventually(lambda: editor.text(session).endswith("Found."))
        assert answers(world, last) == ["80"]


def test_the_job_list_withdraws_a_question_that_is_answered_elsewhere(world):
    prompt = world.model.script(ASK, ASK_PORT)
    assert world.ollie("run", "-d", prompt).returncode == 0
    pane = Pane(world, "ollie", "jobs", "--watch")
    pane.shows("needs-you", "Which **data**base?")
    pane.press("a")
    pane.shows("2. Postgres")
    answer_elsewhere(world, "1")
    assert "Postgres" not in pane.shows("answered elsewhere")
    pane.enter("sq")  # In the list, these keys would stop the job and leave.
    pane.shows("And the port?", "no question")
    pane.press("a")
    pane.shows("Type your answer")
    pane.enter("whichever is free")
    pane.shows("1 done")
    assert answers(world, prompt) == ["SQLite", "whichever is free"]
