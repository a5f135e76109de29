"""SKILL.md and embedding.conf, as people save them."""

import pytest

from protocol.config import embedding, files, skills
from protocol.errors import ConfigError

CLEAN = "---\nname: pdf\ndescription: Merge PDF files\n---\n# Steps\n\n---\n    qpdf a b\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\n\n" + CLEAN.replace("---\n", "--- \t\n", 2)).encode(),
        CLEAN.replace("name:", "Name :").replace("description: ", "DESCRIPTION:").encode(),
        CLEAN.replace("Merge PDF files", ">-\n  Merge PDF\n\n  files\n# why").encode(),
        CLEAN.replace("Merge PDF files", "\n\t'Merge PDF files'  # why").encode(),
        CLEAN.replace("name:", "  name:").replace("description:", "  description:").encode(),
        CLEAN.replace("name:", "hint: [a] [b]\nmetadata:\n  name: other\nname:").encode(),
    ],
)
def test_a_skill_reads_the_same_however_it_is_saved(saved):
    document = skills.parse("SKILL.md", files.decode_config(saved))
    assert document == ("pdf", "Merge PDF files", False, "# Steps\n\n---\n    qpdf a b")


def test_a_description_may_hold_what_yaml_would_refuse():
    text = "---\ndescription: Use when: a PDF\n  is *big*\ndisable-model-invocation: True\n---"
    assert skills.parse("SKILL.md", text) == ("", "Use when: a PDF is *big*", True, "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SECRET", "line 1: there is no front matter"),
        ("---\ndescription: SECRET\n", "line 1: the front matter does not end"),
        ("---\nname: SECRET\ndescription:\n---\n", "has no `description:`"),
        ("---\nname: a\ndescription: [SECRET\n---\n", "line 3: description is not one YAML value"),
        ("---\ndescription: a\n\ndescription: SECRET\n---\n", "line 4: description is given twice"),
    ],
)
def test_a_broken_skill_is_explained_and_never_quoted(text, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        skills.parse("SKILL.md", text)
    assert "SECRET" not in str(caught.value)


def test_embedding_conf(monkeypatch):
    monkeypatch.setenv("HOME", "/home/u")
    text = "[Embedding]\nMODEL = Xenova/all-minilm-l6-v2\nthreshold=0.5\nskill_dirs = ~/a b:/c/, more\n"
    assert embedding.parse("/conf/embedding.conf", text) == (embedding.MODEL, 0.5, ("/home/u/a b", "/c", "/conf/more"))
    assert embedding.parse("/e", "[embedding]\nmodel = ~/m").folder == "/home/u/m"
    assert embedding.parse("/e", "[embedding]\nmodel = keywords").folder == ""
    for line in ("model = bert", "threshold = 35", "treshold = 0.3", "skill_dirs = /a  # mine"):
        with pytest.raises(ConfigError, match="line 2"):
            embedding.parse("/e", f"[embedding]\n{line}")
