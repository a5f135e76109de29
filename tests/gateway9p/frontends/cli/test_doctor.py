"""`ollie doctor`."""

import re

from support.world import KEY


def test_doctor_names_what_is_wrong_and_needs_no_service(world):
    healthy = world.ollie("doctor")
    assert healthy.returncode == 0 and re.search(r"^ok .*mock", healthy.stdout, re.MULTILINE), healthy.stdout
    world.limits(fids=0)
    world.profile("odd", prompt="missing.md")
    world.backend(context="lots")
    broken = world.ollie("doctor")
    assert broken.returncode == 1 and KEY not in healthy.stdout + broken.stdout and not world.processes()
    for cause in ("ollie.conf, line 2", "missing.md", "backends.conf, line 6"):
        assert cause in broken.stdout
