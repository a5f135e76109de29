"""The acme commands, against the real service. acme is a folder of plain files, laid out as in acme(4)."""

from support.model import Held, shell
from support.world import eventually

NINEP = r"""#!/bin/sh
cd "$NAMESPACE"
case $1:$2 in
read:acme/new/ctl)
    mkdir acme/7 && printf '%11d %11d %11d %11d %11d %11d font 32 ' 7 30 0 0 0 640 ;;
read:acme/index)
    printf '%11d %11d %11d %11d %11d /some/file Del Snarf | Look\n' 2 30 9 0 0
    [ ! -e acme/7/ctl ] || printf '%11d %11d %11d %11d %11d %s Del\n' 7 30 0 0 0 "$(sed -n 's/^name //p' acme/7/ctl)" ;;
read:*) exec cat "$2" ;;
write:*) exec cat >>"$2" ;;
*) exit 1 ;;
esac
"""


def test_a_window_follows_the_conversation_that_selections_go_to(world):
    acme, project = world.root / "acme", world.root / "my project"
    world.put(world.root / "bin/9p", NINEP, 0o755)
    selection = world.put(acme / "2/rdsel", "x = $(touch made)")
    world.put(project / "src/a.py", "")
    world.command("git", "init", "-q", cwd=project)
    path = f"{world.ollie('editors', 'acme').stdout.strip()}:{world.root}/bin:{world.env['PATH']}"
    env = world.env | {"PATH": path, "NAMESPACE": str(world.root), "winid": "2", "samfile": "/p/a.py"}
    in_acme = {"env": env, "cwd": project / "src"}

    def wait_for_text(text):
        eventually(lambda: (acme / "7/body").exists() and text in (acme / "7/body").read_text())

    assert "run Ollie first" in world.command("Ask", "why?", **in_acme).stderr
    world.spawn("Ollie", **in_acme)
    wait_for_text("")
    ((_, name, *_),) = world.table("session/idx")
    assert (acme / "7/ctl").read_text() == f"name {world.root}/my_project/+Ollie.{name}\n"
    world.session("newer", cwd=project)

    calls = [shell(f"touch {world.home}/{file}", bypass=True) for file in ("yes", "no")]
    prompt = world.model.script(*calls, Held("never", "So"))
    assert world.command("Ask", prompt, **in_acme).returncode == 0
    for file, answer in ("yes", "Approve"), ("no", "Deny"):
        wait_for_text(f"[bypass shell] touch {world.home}/{file}")
        assert world.command(answer, **in_acme).returncode == 0
    wait_for_text("\nSo")
    world.command("Stop", **in_acme)
    wait_for_text("stopped")
    assert (world.home / "yes").exists() and not (world.home / "no").exists()
    wait_for_text(f"From /p/a.py:\n<selection>\nx = $(touch made)\n</selection>\n{prompt}")

    selection.write_text(world.model.script("As selected."))
    world.command("Ask", **in_acme)
    wait_for_text("As selected.")
