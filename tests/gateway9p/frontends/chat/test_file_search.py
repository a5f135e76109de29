"""Completion of `@path`."""

from gateway9p.frontends.chat.file_search import list_paths, match_paths


def test_files_are_found_by_scattered_letters_and_ignored_ones_are_not(tmp_path):
    for name in ("src/main.py", "src/domain.py", "main.log", ".git/main", ".ci/run", "a^[b].txt", "bad\x1bname"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text("*.log\n")
    paths = list_paths(str(tmp_path))
    assert match_paths(paths, "MAIN") == ["src/main.py", "src/domain.py"]
    assert match_paths(paths, "sdpy") == ["src/domain.py"] and match_paths(paths, "^[") == ["a^[b].txt"]
    assert match_paths(paths, "") == [
        ".ci/",
        ".gitignore",
        "a^[b].txt",
        "src/",
        ".ci/run",
        *sorted(paths)[-2:],
    ]
