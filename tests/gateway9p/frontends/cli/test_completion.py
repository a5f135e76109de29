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


def candidates(line):
    return set(completion.complete_line(line)[1])


def test_commands_and_options_are_offered_with_no_service(world, monkeypatch):
    monkeypatch.setenv("OLLIE_ADDR", str(world.runtime / "none"))
    assert candidates("ollie ") == set(ollie.COMMANDS)
    assert all("--help" in candidates(f"ollie {command} -") for command in ollie.COMMANDS)
    assert candidates("A=b /bin/ollie run 'fix it' --by") == {"--bypass"}
    assert candidates("ollie usage --by m") == {"model"} and candidates("ollie usage --by=m") == {"--by=model"}
    assert candidates("o s/a pr") == {"prompt"} and candidates("o read -") == {"-l"}
    assert not candidates("o s/a read ") and not candidates("o s nonsense ") and not candidates("ollie run \\")
    done = world.ollie("completion", "bash", "--line=ollie run --session ")
    assert (done.returncode, done.stdout) == (0, "") and not world.processes()


def test_the_tree_says_what_else_there_is(shared, agent, monkeypatch):
    monkeypatch.setenv("OLLIE_ADDR", shared.address)
    _, session, _, name = agent.split("/")
    assert f"{session}/" in candidates("o s") and candidates(f"o {session}/") == {f"{session}/{name}"}
    assert candidates(f"o {session}/{name} read cha") == {"chat", "chat.raw"}
    assert candidates(f"o {session} ls agent/{name}/proc") == {f"agent/{name}/process", f"agent/{name}/proc/"}
    assert {"compact", "pause"} <= candidates(f"o {session}/{name} ctl ") and "compact" not in candidates("o ctl ")
    assert candidates(f"o {session} ctl model ") == {"m", "other"}
    assert candidates("ollie run --agent plan") == {"planner"} and session in candidates("ollie run --session ")


@pytest.mark.parametrize("program", SHELLS)
def test_a_shell_completes_a_line_and_keeps_names_as_text(shared, program):
    need(program, program)
    if ODD not in shared.ls("session"):
        shared.agent("main", session=ODD)
    shared.put(shared.project / "photo.png", "")
    options, setup = SHELLS[program]
    master, slave = os.openpty()
    env = shared.env | {"TERM": "xterm"}
    shared.spawn("setsid", "-c", program, *options, "-i", stdin=slave, stdout=slave, stderr=slave, env=env)
    os.close(slave)

    def type_and_expect(keys, expected):
        os.write(master, keys.encode() + b"\n")
        output = b""
        while expected.encode() not in output:
            assert select.select([master], [], [], 30)[0], output
            output += os.read(master, 1 << 16)

    type_and_expect(f"{setup}; printf 'RE%s' ADY", "READY")
    type_and_expect("o od\tm\trea\tna\t| tr a-z A-Z", "MAIN")
    type_and_expect("ollie run --im\tphot\t2>&1 | tr a-z A-Z", "IMAGE PHOTO.PNG: IT IS NOT")
    type_and_expect("ollie run --bypass=d\t-n 2>&1 | tr a-z A-Z", "THERE IS NO PROMPT")
    os.close(master)
    assert not (shared.project / "made").exists()
