"""The file of earlier prompts."""

from gateway9p.frontends.chat import history


def test_the_history_is_private_bounded_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(history, "KEPT_BYTES", 100)
    file = tmp_path / "ollie/history"
    for number in range(50):
        history.PromptHistory().store_string(f"two\nlines {number}")
    assert file.stat().st_size <= 200 and file.stat().st_mode & 0o777 == 0o600
    file.write_bytes(file.read_bytes() + b'\xff"torn\n7\n')
    assert list(history.PromptHistory().load_history_strings())[:2] == ["two\nlines 49", "two\nlines 48"]
