"""The Emacs package, compiled and run by a real Emacs in batch mode."""

import shutil
from pathlib import Path

from support.hosted import need
from support.model import Held, attempts, shell


def test_the_package_compiles_cleanly_and_chats_and_completes(world):
    emacs = [need("emacs", "emacs-nox"), "-Q", "--batch", "-L", world.root / "lisp"]
    shutil.copytree(world.ollie("editors", "emacs").stdout.strip(), world.root / "lisp")
    compiled = world.command(*emacs, "-f", "batch-byte-compile", *(world.root / "lisp").glob("*.el"))
    assert (compiled.returncode, compiled.stderr) == (0, "")

    code = world.put(world.project / "code.py", "first = 1\nsecond = '```'\n")
    reply = attempts(Held("lost", "One, 二"), "One, 二, three.")
    prompts = {
        "APPROVED": world.model.script(shell(f"touch {world.home}/yes", bypass=True), reply),
        "DENIED": world.model.script(shell(f"touch {world.home}/no; printf '\\0'", bypass=True), "Never mind."),
        "ABOUT": world.model.script(Held("never", "Let me see")),
    }
    world.model.brain = lambda exchange: "42" if "<|cursor|>" in exchange.messages[-1]["content"] else None
    steps = Path(__file__).with_name("ollie-test.el")
    done = world.command(*emacs, "-l", steps, "-f", "ert-run-tests-batch-and-exit", env=world.env | prompts)
    assert done.returncode == 0 and "2 results as expected" in done.stderr, done.stderr
    assert (world.home / "yes").exists() and not (world.home / "no").exists()
    last_message = world.model.request(prompts["ABOUT"])["messages"][-1]["content"]
    assert last_message.endswith(f"From {code}:2-2:\n````\nsecond = '```'\n````\n{prompts['ABOUT']}")
