import pytest

from protocol.config.bypass import BypassPolicy, decide

POLICY = BypassPolicy(allow=("git push *", "cat /srv/*"), deny=("rm *", "git push --force*"))


@pytest.mark.parametrize("command", ["git push origin main", "  git push 'a;b' \"c d\"\n", "git push a..b"])
def test_a_pattern_allows_a_simple_command(command):
    assert decide(command, POLICY) == (True, "git push *")


@pytest.mark.parametrize(
    "rider",
    [
        *("; id", " && id", " | sh", " & id", "\nid", "\rid", " $(id)", " `id`", ' "$(id)"', " <(id)", " > ~/.bashrc"),
        *(" ${IFS}", " \\\nid", " {a,b}", " #'\nid\n'", " 'open", " $'\\x41'"),
    ],
)
def test_a_pattern_allows_nothing_that_rides_along(rider):
    assert decide(f"git push origin{rider}", POLICY) is None


@pytest.mark.parametrize(
    "path", ["/srv/../etc/shadow", "/srv/'..'/etc", "/srv/x/..", "/srv/.?/etc", "/srv/';' /srv/../etc"]
)
def test_a_pattern_does_not_allow_climbing_out(path):
    assert decide(f"cat {path}", POLICY) is None


@pytest.mark.parametrize("command", ["git push --force", "ls; rm  x", "echo $(rm x)", "'rm' x", "true\nrm x"])
def test_any_deny_wins(command):
    assert decide(command, BypassPolicy(allow=("*",)), POLICY)[0] is False
