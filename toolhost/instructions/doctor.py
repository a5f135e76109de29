"""The part of `ollie doctor` that says which rules and skills apply in the current directory."""

import contextlib
import os
from collections.abc import Iterator

from protocol.text import format_row, replace_surrogates
from protocol.workspace import Workspace
from toolhost.instructions.sources import ProjectInstructions, load_owner_instructions

_MAX_LISTED_SKILLS = 12


def examine() -> Iterator[tuple[str, str, str]]:
    """Yield the level, the subject and the detail of each line."""
    instructions = load_owner_instructions()
    with contextlib.suppress(FileNotFoundError):  # The current directory has been removed.
        workspace = Workspace.at(os.getcwd())
        instructions += ProjectInstructions().load(workspace, yolo=False, environment=dict(os.environ))

    for rules in instructions.rules:
        if rules.error:
            yield "warn", "rules", rules.error
        else:
            yield "ok", "rules", rules.path
    for skill in instructions.skills:
        if skill.error:
            yield "fail", f"skill {skill.name}", skill.error

    names = [skill.name for skill in instructions.effective_skills() if not skill.error]
    summary = ", ".join(names[:_MAX_LISTED_SKILLS])
    if len(names) > _MAX_LISTED_SKILLS:
        summary += f" and {len(names) - _MAX_LISTED_SKILLS} more"
    yield "ok", "skills", summary


if __name__ == "__main__":
    for finding in examine():
        print(replace_surrogates(format_row(*finding)), end="")
