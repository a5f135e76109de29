"""Resolves links in Markdown, and `$ref` in JSON and YAML."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import Dependency, ProjectFiles

_URL = re.compile(r"[\w+.-]+:|//")


def resolve(project: ProjectFiles, path: str, item: Import) -> Iterator[Dependency]:
    """Yield the linked file, unless the link is a URL or leads within the document."""
    name = item.module.strip("<>").partition("#")[0]
    if not name or _URL.match(name):
        return
    target = os.path.join(os.path.dirname(path), unquote(name))
    if name.startswith("/"):  # It is relative to the project's top.
        target = target.lstrip("/")
    yield Dependency(name, project.find_first([target, f"{target}.json", f"{target}/README.md"]))
