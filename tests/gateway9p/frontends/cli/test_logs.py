"""`ollie logs`."""


def test_logs_reach_across_rotations(world):
    assert "empty" in world.ollie("logs").stderr
    log = world.put(world.home / ".local/state/ollie/log/ollie.log", "three\x1b[2J\n")
    older = world.put(log.with_name("ollie.log.1"), "one\ntwo\n")
    follower = world.spawn("ollie", "logs", "-f", "-n", "2")
    assert [follower.stdout.readline() for _ in range(2)] == ["two\n", "three\n"]
    with log.open("a") as file:
        file.write("four\n")
    log.rename(older)
    world.put(log, "five, which is longer than all that came before\n")
    assert [follower.stdout.readline()[:4] for _ in range(2)] == ["four", "five"]
