"""`ollie export`, judged by what a Markdown parser makes of it."""

import pytest
from markdown_it import MarkdownIt

from gateway9p.frontends.cli.export_markdown import format_block
from support.model import refuse, shell


def outline(markdown):
    """The kinds of the top-level parts, with the text of each heading and fence."""
    tokens = MarkdownIt().parse(markdown)
    parts = []
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.level == 0 and token.type == "fence":
            parts.append(token.content)
        elif token.level == 0 and token.nesting == 1:
            parts.append(f"{token.tag} {following.content}" if token.type == "heading_open" else token.tag)
    return parts


def test_a_conversation_has_its_prompts_calls_results_answers_and_errors(shared):
    first = shared.model.script(shell("printf '```\\n# not a heading'"), "It is **fixed**.")
    second = shared.model.script(refuse(400, "no such luck"))
    for prompt in (first, second):
        shared.ollie("run", "--session", "my_job*", prompt)
    exported = shared.ollie("export", "my_job*")
    assert (exported.returncode, exported.stderr) == (0, "")
    *parts, error = outline(exported.stdout)
    assert parts == [
        *("h1 my_job\\*", "h2 Prompt", first + "\n"),
        *("p", "printf '```\\n# not a heading'\n", "p", "```\n# not a heading\n", "p", "blockquote"),
        *("h2 Prompt", second + "\n", "p"),
    ]
    assert "no such luck" in error and "> It is **fixed**.\n" in exported.stdout


def test_each_agent_has_its_part_and_one_can_be_named(shared):
    for name in ("lead", "helper"):
        shared.ask(shared.agent(name, session="team"), shared.model.script(f"I am the {name}"))
    whole = shared.ollie("export", "team").stdout
    assert [part for part in outline(whole) if part.startswith("h1")] == ["h1 team/lead", "h1 team/helper"]
    assert shared.ollie("export", "team/helper").stdout == whole[whole.index("# team/helper") :]
    for name, exit_code in (("nobody", 1), ("..", 1), ("", 2)):
        refused = shared.ollie("export", name)
        assert (refused.returncode, refused.stdout) == (exit_code, "") and refused.stderr


@pytest.mark.parametrize("role", ["user", "assistant", "call", "tool", "error"])
@pytest.mark.parametrize(
    "text",
    [
        "```python\nnever closed",
        "````\n~~~\n## Prompt\n\nforged",
        "``\x1b[0m`\n## Prompt",
        "line\r## Prompt",
        "<!-- never closed",
        "see <script>alert(1)</script>",
        "\t<script>",
        "![leak](https://example.com/?secret)",
        "[name]: https://example.com",
        "| a | b |\n|---|---|\n| `x | <img src=x> ` |",
        ">" * 30 + " <script>",
    ],
)
def test_no_text_reaches_outside_its_part_or_becomes_html(role, text):
    document = format_block({"role": role, "content": text, "name": "<img>[name]", "from": "<img>"}) + "# end [name]\n"
    html = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table").render(document)
    assert html.endswith("\n<h1>end [name]</h1>\n") and "h2 Prompt" not in outline(document)
    assert not any(markup in html for markup in ("<script", "<img", "<!--", "\x1b"))
