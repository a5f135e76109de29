"""Which files count as rules and skills, and what a project cannot make of that."""

import os

import pytest

from protocol.errors import ConfigError
from protocol.workspace import Workspace
from toolhost.instructions import reader
from toolhost.instructions.sources import ProjectInstructions, load_owner_instructions

SECRET = "---\ndescription: SECRET\n---\nSECRET"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def skill(folder, name, about="about"):
    return put(folder / name / "SKILL.md", f"---\ndescription: {about}\n---\nbody")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "repo/.git").mkdir(parents=True)
    return tmp_path


def find(cwd, projects=None, yolo=False):
    return (projects or ProjectInstructions()).load(Workspace.at(str(cwd)), yolo, {})


def test_rules_and_skills_run_from_the_root_down(home):
    repo = home / "repo"
    for folder in (home, repo / "beside", repo / "a/b/below"):
        put(folder / "AGENTS.md", "wrong")
    link(repo / "AGENTS.md", put(repo / "CLAUDE.md", "root").name)
    (repo / "a/b/agents.md").write_bytes("leaf\r\n".encode("utf-16"))
    skill(repo / ".claude/skills", "both", "outer")
    skill(repo / ".agents/skills", "one")
    skill(repo / "a/.ollie/skills", "Both", "inner")
    found = find(repo / "a/b")
    assert [rules.text for rules in found.rules] == ["root", "leaf"]
    assert [(s.name, s.description) for s in found.effective_skills()] == [("Both", "inner"), ("one", "about")]


def test_a_repository_of_the_whole_home_is_not_the_projects(home):
    (home / ".git").mkdir()
    put(home / "AGENTS.md", "wrong")
    link(home / "loose/AGENTS.md", put(home / ".netrc", SECRET))
    (rules,) = find(home / "loose").rules
    assert not rules.text and "out of the project" in rules.error


@pytest.mark.parametrize("yolo", [False, True])
@pytest.mark.parametrize(
    "target", [".ssh/id_rsa", "repo/.env", "repo/closed/x", "repo/dots/backends.conf", "/proc/self/environ"]
)
def test_no_link_opens_what_the_sandbox_closes(home, target, yolo):
    repo, projects = home / "repo", ProjectInstructions()
    for name in (".ssh/id_rsa", "repo/.env", "repo/closed/x", "repo/dots/backends.conf"):
        put(home / name, SECRET)
    link(home / ".config/ollie/backends.conf", repo / "dots/backends.conf")
    put(repo / ".ollie-sandbox.yaml", "filesystem:\n  deny: ['{CWD}/.env', '{CWD}/closed']\n")
    paths = put(repo / "AGENTS.md", "fine"), skill(repo / ".agents/skills", "s")
    assert find(repo, projects, yolo=yolo).rules[0].text == "fine"
    for path in paths:
        link(path, home / target)
    found = find(repo, projects, yolo=yolo)
    assert "SECRET" not in repr(found) and not found.rules[0].text
    assert "is left out" in found.rules[0].error and "is left out" in found.skills[0].error
    with pytest.raises(ConfigError, match="is left out"):
        projects.reader_for(Workspace.at(str(repo)), yolo, {}).read_skill(str(paths[1]))


def test_a_hidden_folder_is_not_listed_and_a_broken_skill_displaces_none(home):
    repo = home / "repo"
    link(repo / ".claude/skills", skill(home / "private", "SECRET").parents[1])
    skill(repo / ".agents/skills", "twice", "sound")
    put(repo / ".ollie/skills/twice/SKILL.md", "broken")
    closed, twice = find(repo).effective_skills()
    assert "out of the project" in closed.error and "SECRET" not in repr(closed)
    assert twice.description == "sound"


def test_a_new_denial_counts_at_once_and_a_broken_policy_closes_all(home):
    repo, projects = home / "repo", ProjectInstructions()
    put(repo / "AGENTS.md", "fine")
    assert find(repo, projects).rules[0].text == "fine"
    policy = put(home / ".config/ollie/sandbox.yaml", "filesystem:\n  deny: ['{CWD}/AGENTS.md']\n")
    assert "closes it" in find(repo, projects).rules[0].error
    put(policy, "filesystem: [")
    assert "sandbox.yaml, line" in find(repo, projects).rules[0].error
    assert find(repo, projects, yolo=True).rules[0].text == "fine"


def test_pipes_and_huge_files_hold_nothing_up(home):
    repo = home / "repo"
    os.mkfifo(repo / "AGENTS.md")
    os.truncate(put(repo / "a/AGENTS.md", "start"), 1 << 36)
    os.truncate(skill(repo / ".agents/skills", "huge"), 1 << 36)
    link(repo / ".agents/skills/loop/SKILL.md", "SKILL.md")
    link(repo / ".agents/skills/pipe/SKILL.md", repo / "AGENTS.md")
    skill(repo / ".agents/skills", "sound")
    found = find(repo / "a")
    pipe, huge = found.rules
    assert "not a regular file" in pipe.error
    assert huge.text.startswith("start") and len(huge.text) < 100 and "first 32 KiB" in huge.error
    causes = ["over 64 KiB", "symbolic links", "not a regular file", ""]
    assert all(cause in s.error for cause, s in zip(causes, found.skills, strict=True))
    assert not found.skills[-1].error


def test_the_owners_skills(home, monkeypatch):
    config = home / ".config/ollie"
    put(config / "embedding.conf", "[embedding]\nskill_dirs = ~/repo/shared\n")
    link(home / "repo/shared/planted/SKILL.md", put(home / "private.md", SECRET))
    skill(home / "repo/shared", "mine", "shared")
    own = skill(config / "skills", "mine", "first")
    link(config / "skills/ollie-tool", skill(home / "dots", "x", "replaced").parent)
    monkeypatch.setattr(reader, "_MIN_CACHE_AGE_SECONDS", -1)

    def seen():
        return {s.name: s.description for s in load_owner_instructions().effective_skills()}

    assert seen().items() >= {"mine": "first", "ollie-tool": "replaced", "planted": ""}.items()
    put(own, own.read_text().replace("first", "the second"))
    assert seen()["mine"] == "the second"
    monkeypatch.setattr(reader, "MAX_SKILLS", 2)
    assert ["over 2 skills" in s.error for s in load_owner_instructions().skills] == [False, False, True]
