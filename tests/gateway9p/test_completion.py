"""Shell completion: what is offered, and what a real shell makes of it."""

import os
import select

import pytest

from gateway9p.frontends.cli import completion, ollie
from support.hosted import need

ODD = "odd$(touch${IFS}made):'x"
SHELLS = {
    "bash": (["--norc"], "source <(ollie completion bash)"),
    "zsh": (["-f"], "autoload compinit; compinit -uD; source <(ollie completion zsh)"),
    "fish": (["--no-config", "--private"], "ollie completion fish | source"),
}


def offered(line):
    return set(completion.candidates(line)[1])


def test_commands_and_options_are_offered_with_no_service(world, monkeypatch):
    monkeypatch.setenv("OLLIE_ADDR", str(world.runtime / "none"))
    assert offered("ollie ") == set(ollie.COMMANDS)
    assert all("--help" in offered(f"ollie {command} -") for command in ollie.COMMANDS)
    assert offered("A=b /bin/ollie run 'fix it' --by") == {"--bypass"}
    assert offered("ollie usage --by m") == {"model"} and offered("ollie usage --by=m") == {"--by=model"}
    assert offered("o s/a pr") == {"prompt"} and offered("o read -") == {"-l"}
    assert not offered("o s/a read ") and not offered("o s nonsense ") and not offered("ollie run \\")
    done = world.ollie("completion", "bash", "--line=ollie run --session ")
    assert (done.returncode, done.stdout) == (0, "") and not world.processes()


def test_the_tree_says_what_else_there_is(shared, agent, monkeypatch):
    monkeypatch.setenv("OLLIE_ADDR", shared.address)
    _, session, _, name = agent.split("/")
    assert f"{session}/" in offered("o s") and offered(f"o {session}/") == {f"{session}/{name}"}
    assert offered(f"o {session}/{name} read ch") == {"chat", "chat.raw"}
    assert offered(f"o {session} ls agent/{name}/pr") == {f"agent/{name}/prompt", f"agent/{name}/proc/"}
    assert {"compact", "pause"} <= offered(f"o {session}/{name} ctl ") and "compact" not in offered("o ctl ")
    assert offered(f"o {session} ctl model ") == {"m", "other"}
    assert offered("ollie run --agent plan") == {"planner"} and session in offered("ollie run --session ")


@pytest.mark.parametrize("program", SHELLS)
def test_a_shell_completes_a_line_and_keeps_names_as_text(shared, program):
    need(program, program)
    if ODD not in shared.ls("session"):
        shared.agent("main", session=ODD)
    shared.put(shared.project / "picture.png", "")
    options, setup = SHELLS[program]
    ours, theirs = os.openpty()
    env = shared.env | {"TERM": "xterm"}
    shared.spawn("setsid", "-c", program, *options, "-i", stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)

    def types(keys, expected):
        os.write(ours, keys.encode() + b"\n")
        shown = b""
        while expected.encode() not in shown:
            assert select.select([ours], [], [], 30)[0], shown
            shown += os.read(ours, 1 << 16)

    types(f"{setup}; printf 'RE%s' ADY", "READY")
    types("o od\tm\trea\tna\t| tr a-z A-Z", "MAIN")
    types("ollie run --im\tpict\t2>&1 | tr a-z A-Z", "IMAGE PICTURE.PNG: IT IS NOT")
    types("ollie run --bypass=d\t-n 2>&1 | tr a-z A-Z", "THERE IS NO PROMPT")
    os.close(ours)
    assert not (shared.project / "made").exists()
