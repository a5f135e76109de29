"""Says which rules and skills apply in this directory, for `ollie doctor`."""

import contextlib
import os
from collections.abc import Iterator

from protocol.text import format_row, replace_surrogates
from protocol.workspace import Workspace
from toolhost import instructions
from toolhost.instructions import Projects


def findings() -> Iterator[tuple[str, str, str]]:
    guidance = instructions.guidance()
    with contextlib.suppress(FileNotFoundError):  # The directory has been removed.
        guidance += Projects().guidance(Workspace.at(os.getcwd()), False, dict(os.environ))
    for rules in guidance.rules:
        yield "warn" if rules.error else "ok", "rules", rules.error or rules.path
    yield from (("fail", f"skill {skill.name}", skill.error) for skill in guidance.skills if skill.error)
    names = [skill.name for skill in guidance.effective_skills() if not skill.error]
    yield "ok", "skills", ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)


if __name__ == "__main__":
    print(*(replace_surrogates(format_row(*finding)) for finding in findings()), sep="", end="")
