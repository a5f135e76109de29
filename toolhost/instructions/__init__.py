"""Finds and reads the rules (AGENTS.md) and the skills (SKILL.md) on this host.

`sources` knows where the owner's and a project's files are, and which of them may be read. `reader` reads them safely.
"""
