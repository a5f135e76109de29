"""Everything that a remote tool host is made of, named by its content."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

from protocol.errors import ConfigError
from protocol.system import disk, paths
from protocol.text import truncate_line
from toolhost.tools.code import languages

# The libraries that a remote tool host needs: those installed here if they fit there, else pip's wheels.


NAMES = ("landlock", "msgspec", "pyyaml", "pyzmq", "rignore")
PARSERS = ("tree_sitter", *languages.MODULES)
"""Only the code tools need these, so a host can do without them."""
_PIP_SECONDS = 300
_PARSERS_SECONDS = 60
_RETRY_SECONDS = 86400
_OLDEST_GLIBC = 17

Library = importlib.metadata.Distribution
Word = Annotated[str, msgspec.Meta(pattern=r"\A[\w -]{0,40}\Z")]
Minor = Annotated[int, msgspec.Meta(ge=0, le=99)]


class Platform(msgspec.Struct, frozen=True):
    """What the remote Python says of itself. It ends up in pip's arguments, hence the limits."""

    system: Word
    machine: Word
    implementation: Word
    minor: Minor
    flags: Word
    glibc: Minor
    """The minor version, or 0 for musl."""

    def __str__(self) -> str:
        libc = f"glibc 2.{self.glibc}" if self.glibc else "musl"
        return f"Python 3.{self.minor}{self.flags} on {self.machine} with {libc}"

    @property
    def abi(self) -> str:
        return f"cp3{self.minor}{self.flags}"

    def tags(self) -> list[str]:
        """The platforms whose wheels run there."""
        if not self.glibc:
            return [f"musllinux_1_{minor}_{self.machine}" for minor in (2, 1)]
        kinds = [f"manylinux_2_{minor}" for minor in range(self.glibc, _OLDEST_GLIBC - 1, -1)]
        return [f"{kind}_{self.machine}" for kind in (*kinds, "manylinux2014")]

    def runs(self, tag: str) -> bool:
        python, abi, platform = tag.split("-")
        stable = abi == "abi3" and not self.flags and int(python.removeprefix("cp3")) <= self.minor
        return platform == "any" or (platform in self.tags() and (abi == self.abi or stable))


def files(platform: Platform, environment: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each file's name in the bundle, and its path here. It may block for as long as pip takes."""
    fit, pins = _sort(map(importlib.metadata.distribution, NAMES), platform)
    for library in (*fit, *_fetch(pins, platform, environment), *_parsers(platform, environment)):
        for file in library.files or ():
            if _is_needed(file):
                yield str(file), str(library.locate_file(file))


def _parsers(platform: Platform, environment: dict[str, str]) -> list[Library]:
    """All of them, or none."""
    try:
        fit, pins = _sort(map(importlib.metadata.distribution, PARSERS), platform)
    except importlib.metadata.PackageNotFoundError:
        return []
    # Or every connection would wait for pip to fail again.
    failure = f"{_folder(pins, platform)}.failed"
    with contextlib.suppress(OSError):
        if time.time() - os.path.getmtime(failure) < _RETRY_SECONDS:
            return []
    try:
        return [*fit, *_fetch(pins, platform, environment, _PARSERS_SECONDS)]
    except ConfigError as trouble:
        disk.write_atomic(failure, f"{trouble}\n".encode())
        return []


def _sort(installed: Iterable[Library], platform: Platform) -> tuple[list[Library], list[str]]:
    """Those that run there, and pip's pins for the others."""
    fits = {each: _fits(each, platform) for each in installed}
    return list(filter(fits.get, fits)), [f"{each.name}=={each.version}" for each in fits if not fits[each]]


def _fits(library: Library, platform: Platform) -> bool:
    tags = re.findall(r"(?m)^Tag: (\w+-\w+-\w+)$", library.read_text("WHEEL") or "")
    return bool(library.files) and any(map(platform.runs, tags))


def _is_needed(file: importlib.metadata.PackagePath) -> bool:
    if file.parts[0].endswith(".dist-info"):
        return bool(re.search(r"(?i)licen[cs]e|copying", str(file)))
    return file.parts[0] != ".." and file.suffix not in (".pyc", ".pyi", ".pxd", ".h", ".c", ".scm")


def _folder(pins: list[str], platform: Platform) -> str:
    return paths.cache("wheels", hashlib.sha256(f"{pins} {platform}".encode()).hexdigest()[:16])


def _fetch(
    pins: list[str], platform: Platform, environment: dict[str, str], seconds: int = _PIP_SECONDS
) -> list[Library]:
    if not pins:
        return []
    shelf, folder = paths.make_private_dir(paths.cache("wheels")), _folder(pins, platform)
    if not os.path.isdir(folder):
        with tempfile.TemporaryDirectory(dir=shelf) as draft:
            if trouble := _pip(pins, platform, f"{draft}/libraries", environment, seconds):
                raise ConfigError(
                    f"it has {platform}, and the libraries for that cannot be fetched ({trouble}); let pip "
                    f"reach a package index from here, or install Python 3.{sys.version_info.minor} there"
                )
            if not os.path.isdir(folder):  # Another link may have been quicker.
                os.rename(f"{draft}/libraries", folder)
    return list(importlib.metadata.distributions(path=[folder]))


def _pip(pins: list[str], platform: Platform, target: str, environment: dict[str, str], seconds: int) -> str:
    """What went wrong, if anything."""
    if importlib.util.find_spec("pip"):
        pip = [sys.executable, "-I", "-m", "pip"]
    elif found := shutil.which("pip3", path=environment.get("PATH")):
        pip = [found]
    else:
        return "pip is not installed here"
    command = [
        *(*pip, "install", "--quiet", "--no-input", "--no-deps", "--no-compile", "--only-binary=:all:"),
        *(f"--target={target}", f"--python-version=3.{platform.minor}", f"--abi={platform.abi}"),
        *("--implementation=cp", *(f"--platform={tag}" for tag in platform.tags()), *pins),
    ]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment | {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"},
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return f"pip took over {seconds} s"
    errors = re.findall(r"(?m)^ERROR: (.*)", done.stderr.decode(errors="replace")) or ["it failed"]
    return f"pip: {truncate_line(errors[-1], 200)}" if done.returncode else ""


_PACKAGES = ("protocol", "toolhost", "gateway9p")


class Bundle:
    def __init__(self, platform: Platform, environment: dict[str, str]) -> None:
        """It blocks. `environment` is pip's, should that be needed."""
        if platform.system != "Linux" or platform.implementation != "cpython":
            raise ConfigError(f"it runs {platform.implementation} on {platform.system}; tools need CPython on Linux")
        self._paths = dict(sorted([*_own_files(), *files(platform, environment)]))
        digest = hashlib.sha256(platform.abi.encode())  # Its bytecode is made there.
        for name, mode, data in self._contents():
            digest.update(f"{name}\0{mode}\0{len(data)}\0".encode() + data)
        self.name = digest.hexdigest()[:16]

    def archive(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, mode, data in self._contents():
                member = zipfile.ZipInfo(name)
                member.external_attr = mode << 16
                archive.writestr(member, data, zipfile.ZIP_DEFLATED, 3)
        return buffer.getvalue()

    def _contents(self) -> Iterator[tuple[str, int, bytes]]:
        for name, path in self._paths.items():
            with open(path, "rb") as file:
                yield name, 0o755 if os.access(path, os.X_OK) else 0o644, file.read()


def _own_files() -> Iterator[tuple[str, str]]:
    for package in _PACKAGES:
        top = os.path.join(paths.installation(), package)
        yield from ((f"{package}/{name}", f"{top}/{name}") for name in _walk(top) if name.endswith(".py"))
    yield from ((f"data/{name}", paths.shipped("data", name)) for name in _walk(paths.shipped("data")))


def _walk(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        # `shipped` is where a wheel keeps data/. The bundle is laid out like a checkout.
        folders[:] = [name for name in folders if name not in ("__pycache__", "shipped")]
        yield from (os.path.relpath(os.path.join(folder, name), top) for name in names)
