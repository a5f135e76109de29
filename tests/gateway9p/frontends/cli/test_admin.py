"""`ollie init` and `ollie backend`."""

import pytest

from support.world import KEY


def test_init_writes_no_key_and_overwrites_nothing(world):
    path = world.config / "backends.conf"
    before = path.read_text()
    assert "left as it is" in world.ollie("init").stderr and path.read_text() == before
    path.unlink()
    assert "openai as the default" in world.ollie("init", env=world.env | {"OPENAI_API_KEY": KEY}).stdout
    assert "#" in path.read_text() and KEY not in path.read_text() and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_backend_changes_one_setting_even_with_several_writers(world, encoding):
    text = "# é\r\n[work]\r\nURL = http://127.0.0.1:1/v1\r\n; why\r\nModel = {}\r\nkey_env = K\r\ncontext = {}\r\n"
    real = world.put(world.root / "dotfiles/backends.conf", text.format("a", 1000).encode(encoding), 0o640)
    (link := world.config / "backends.conf").unlink()
    link.symlink_to(real)
    writers = [world.spawn("ollie", "backend", "work", *change) for change in (("model", "b"), ("context", "2000"))]
    assert [writer.wait() for writer in writers] == [0, 0]
    for wrong in (("work", "key", KEY), ("work", "context", "lots"), ("wrok", "model", "c"), ("work", "modle", "c")):
        done = world.ollie("backend", *wrong)
        assert done.returncode == 2 and KEY not in done.stderr
    assert real.read_bytes() == text.format("b", 2000).encode(encoding)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
