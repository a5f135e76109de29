"""Says which rules and skills apply in this directory, for `ollie doctor`."""

import contextlib
import os
from collections.abc import Iterator

from protocol.messages.instructions import Site
from protocol.text import row, scrub
from toolhost import instructions
from toolhost.instructions import Projects


def findings() -> Iterator[tuple[str, str, str]]:
    guidance = instructions.guidance()
    with contextlib.suppress(FileNotFoundError):  # The directory has been removed.
        guidance += Projects().guidance(Site(os.getcwd()), dict(os.environ))
    for rules in guidance.rules:
        yield "warn" if rules.fault else "ok", "rules", rules.fault or rules.path
    yield from (("fail", f"skill {skill.name}", skill.fault) for skill in guidance.skills if skill.fault)
    names = [skill.name for skill in guidance.prevailing() if not skill.fault]
    yield "ok", "skills", ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)


if __name__ == "__main__":
    print(*(scrub(row(*finding)) for finding in findings()), sep="", end="")
