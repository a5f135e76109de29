"""Resolves PHP's included files, and its classes: by the PSR-4 rules in composer.json, or else by their paths."""

import functools
import os
from collections.abc import Iterator

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import Dependency, ProjectFiles, get_object, get_strings, read_json


def resolve(project: ProjectFiles, path: str, item: Import) -> Iterator[Dependency]:
    """Yield the file that a `require` or an `include` names, or the file of the class that a `use` names."""
    if "." in item.module:
        relative = item.module.lstrip("/")  # A leading slash follows `__DIR__`.
        yield Dependency(item.module, project.find_first([os.path.join(os.path.dirname(path), relative), relative]))
        return

    name = f"{item.module}\\{item.member}".strip("\\")
    file = name.replace("\\", "/") + ".php"
    if rules := _find_psr4_rules(project):
        candidates = [os.path.join(folder, file[len(prefix) :]) for prefix, folder in rules if name.startswith(prefix)]
    else:
        without_vendor = file.partition("/")[2]  # The vendor's name often has no folder.
        candidates = project.find_ending_in(file, near=path) + project.find_ending_in(without_vendor, near=path)
    yield Dependency(name, project.find_first(candidates))


@functools.cache
def _find_psr4_rules(project: ProjectFiles) -> list[tuple[str, str]]:
    """Return each namespace prefix with a folder that holds its classes."""
    rules = []
    for manifest in project.by_name["composer.json"]:
        config = read_json(manifest)
        for section in ("autoload", "autoload-dev"):
            for prefix, folders in get_object(config, section, "psr-4").items():
                rules += [(prefix, os.path.join(os.path.dirname(manifest), folder)) for folder in get_strings(folders)]
    return rules
