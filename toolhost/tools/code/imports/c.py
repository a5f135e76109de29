"""Resolves `#include` in C and C++."""

import os
import re
from collections.abc import Iterator

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import Dependency, ProjectFiles

_INCLUDE_FOLDER = re.compile(r"(^|(^|/)inc(lude)?/)$")  # The project's top, or a folder called inc or include.


def resolve(project: ProjectFiles, path: str, item: Import) -> Iterator[Dependency]:
    """Yield the included header. The include path is not known, so this takes the nearest file whose path fits."""
    name = item.module.strip("<>")
    headers = project.find_ending_in(name, near=path)
    if item.module.startswith("<"):
        # Look only in include folders, or <time.h> would lead to any time.h in the project.
        public = (header for header in headers if _INCLUDE_FOLDER.search(header.removesuffix(name)))
        yield Dependency(item.module, project.find_first(public))
    else:
        sibling = os.path.join(os.path.dirname(path), name)
        yield Dependency(name, project.find_first([sibling, *headers]))
