"""The bundle: every file that a remote server needs, named by a hash of their content.

It holds Ollie's own packages and their libraries. A library that is installed on this machine is sent as it is if it
runs on the remote platform. For any other, pip downloads the same version's wheel for that platform.
"""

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
from importlib.metadata import Distribution, PackagePath
from typing import Annotated, NamedTuple

import msgspec

from protocol.errors import ConfigError
from protocol.system import disk, paths
from protocol.text import truncate_line
from toolhost.tools.code import languages

REQUIRED_LIBRARIES = ("landlock", "msgspec", "pyyaml", "pyzmq", "rignore")
PARSER_LIBRARIES = ("tree_sitter", *languages.GRAMMAR_MODULES)
"""Only the code tools need these, so a remote server can do without them."""
_OWN_PACKAGES = ("protocol", "toolhost", "gateway9p")
_UNNEEDED_SUFFIXES = (".pyc", ".pyi", ".pxd", ".h", ".c", ".scm")

_PIP_SECONDS = 300
_PARSERS_PIP_SECONDS = 60
_PARSERS_RETRY_SECONDS = 24 * 60 * 60
_OLDEST_GLIBC_MINOR = 17

_SafeWord = Annotated[str, msgspec.Meta(pattern=r"\A[\w -]{0,40}\Z")]
_MinorVersion = Annotated[int, msgspec.Meta(ge=0, le=99)]


class Platform(msgspec.Struct, frozen=True):
    """What the remote Python reports about itself. The fields end up in pip's arguments, so each is checked."""

    system: _SafeWord
    machine: _SafeWord
    implementation: _SafeWord
    minor: _MinorVersion
    """Python's minor version."""
    flags: _SafeWord
    """Python's ABI flags."""
    glibc: _MinorVersion
    """The minor version of glibc, or 0 for musl."""

    def __str__(self) -> str:
        libc = f"glibc 2.{self.glibc}" if self.glibc else "musl"
        return f"Python 3.{self.minor}{self.flags} on {self.machine} with {libc}"

    @property
    def abi(self) -> str:
        """The ABI tag of its wheels, such as `cp312`."""
        return f"cp3{self.minor}{self.flags}"

    def list_platform_tags(self) -> list[str]:
        """Return the platform tags of the wheels that run on it, newest first."""
        if not self.glibc:
            return [f"musllinux_1_{minor}_{self.machine}" for minor in (2, 1)]
        families = [f"manylinux_2_{minor}" for minor in range(self.glibc, _OLDEST_GLIBC_MINOR - 1, -1)]
        return [f"{family}_{self.machine}" for family in (*families, "manylinux2014")]

    def supports(self, wheel_tag: str) -> bool:
        """Return whether a wheel with a tag such as `cp312-abi3-manylinux2014_x86_64` runs on it."""
        python_tag, abi_tag, platform_tag = wheel_tag.split("-")
        if platform_tag == "any":
            return True
        if platform_tag not in self.list_platform_tags():
            return False
        if abi_tag == "abi3":  # The stable ABI, which every later Python has, unless it was built with flags.
            return not self.flags and int(python_tag.removeprefix("cp3")) <= self.minor
        return abi_tag == self.abi


class _BundleFile(NamedTuple):
    """One file's name in the bundle, its permissions and its content."""

    name: str
    mode: int
    data: bytes


class Bundle:
    """The files for one platform."""

    def __init__(self, platform: Platform, environment: dict[str, str]) -> None:
        """Collect and hash the files. This blocks, and may run pip, with `environment`."""
        if platform.system != "Linux" or platform.implementation != "cpython":
            raise ConfigError(f"it runs {platform.implementation} on {platform.system}; tools need CPython on Linux")
        self.platform = platform
        self._paths = dict(sorted([*_list_own_files(), *list_library_files(platform, environment)]))
        """Each file's path on this machine, by its name in the bundle."""

        # The ABI is included because the remote Python adds its bytecode to the installed bundle.
        digest = hashlib.sha256(platform.abi.encode())
        for name, mode, data in self._read_files():
            digest.update(f"{name}\0{mode}\0{len(data)}\0".encode() + data)
        self.name = digest.hexdigest()[:16]

    def build_archive(self) -> bytes:
        """Return the files as a zip archive. This blocks."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, mode, data in self._read_files():
                member = zipfile.ZipInfo(name)
                member.external_attr = mode << 16
                archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=3)
        return buffer.getvalue()

    def _read_files(self) -> Iterator[_BundleFile]:
        for name, path in self._paths.items():
            with open(path, "rb") as file:
                mode = 0o755 if os.access(path, os.X_OK) else 0o644
                yield _BundleFile(name, mode, file.read())


def _list_own_files() -> Iterator[tuple[str, str]]:
    """Yield the name in the bundle, and the path here, of each of Ollie's source and data files."""
    for package in _OWN_PACKAGES:
        top = os.path.join(paths.installation(), package)
        for name in _walk_files(top):
            if name.endswith(".py"):
                yield f"{package}/{name}", f"{top}/{name}"
    for name in _walk_files(paths.shipped("data")):
        yield f"data/{name}", paths.shipped("data", name)


def _walk_files(top: str) -> Iterator[str]:
    """Yield the path of each file under `top`, relative to that."""
    for folder, subfolders, names in os.walk(top):
        # `shipped` is where a wheel keeps data/. The bundle is laid out like a checkout.
        subfolders[:] = [name for name in subfolders if name not in ("__pycache__", "shipped")]
        for name in names:
            yield os.path.relpath(os.path.join(folder, name), top)


def list_library_files(platform: Platform, environment: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name in the bundle, and the path here, of each library file. This may block while pip runs."""
    libraries, requirements = _split_by_compatibility(REQUIRED_LIBRARIES, platform)
    libraries += _download(requirements, platform, environment, _PIP_SECONDS)
    libraries += _find_parsers(platform, environment)
    for library in libraries:
        for file in library.files or ():
            if _is_needed(file):
                yield str(file), str(library.locate_file(file))


def _find_parsers(platform: Platform, environment: dict[str, str]) -> list[Distribution]:
    """Return all the parser libraries for a platform, or none if any cannot be had."""
    try:
        compatible, requirements = _split_by_compatibility(PARSER_LIBRARIES, platform)
    except importlib.metadata.PackageNotFoundError:
        return []

    # A failure is remembered for a while. Otherwise every connection would wait for pip to fail again.
    failure_marker = f"{_download_directory(requirements, platform)}.failed"
    with contextlib.suppress(OSError):
        if time.time() - os.path.getmtime(failure_marker) < _PARSERS_RETRY_SECONDS:
            return []
    try:
        return compatible + _download(requirements, platform, environment, _PARSERS_PIP_SECONDS)
    except ConfigError as error:
        disk.write_atomic(failure_marker, f"{error}\n".encode())
        return []


def _split_by_compatibility(names: Iterable[str], platform: Platform) -> tuple[list[Distribution], list[str]]:
    """Return the installed libraries that run on a platform, and a `NAME==VERSION` requirement for each other."""
    compatible = []
    requirements = []
    for name in names:
        library = importlib.metadata.distribution(name)
        if _is_compatible(library, platform):
            compatible.append(library)
        else:
            requirements.append(f"{library.name}=={library.version}")
    return compatible, requirements


def _is_compatible(library: Distribution, platform: Platform) -> bool:
    """Return whether an installed library lists its files, and came from a wheel that runs on a platform."""
    tags = re.findall(r"(?m)^Tag: (\w+-\w+-\w+)$", library.read_text("WHEEL") or "")
    return bool(library.files) and any(platform.supports(tag) for tag in tags)


def _is_needed(file: PackagePath) -> bool:
    """Return whether a library's file is needed at run time, or is its licence."""
    top = file.parts[0]
    if top.endswith(".dist-info"):
        return bool(re.search(r"(?i)licen[cs]e|copying", str(file)))
    return top != ".." and file.suffix not in _UNNEEDED_SUFFIXES


def _download_directory(requirements: list[str], platform: Platform) -> str:
    digest = hashlib.sha256(f"{requirements} {platform}".encode()).hexdigest()
    return paths.cache("wheels", digest[:16])


def _download(
    requirements: list[str], platform: Platform, environment: dict[str, str], timeout: int
) -> list[Distribution]:
    """Return libraries for a platform from the cache, and have pip put them there if they are missing."""
    if not requirements:
        return []
    cache = paths.make_private_dir(paths.cache("wheels"))
    directory = _download_directory(requirements, platform)
    if not os.path.isdir(directory):
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            target = f"{staging}/libraries"
            if error := _run_pip(requirements, platform, target, environment, timeout):
                raise ConfigError(
                    f"it has {platform}, and the libraries for that cannot be fetched ({error}); let pip "
                    f"reach a package index from here, or install Python 3.{sys.version_info.minor} there"
                )
            if not os.path.isdir(directory):  # Another link may have downloaded them meanwhile.
                os.rename(target, directory)
    return list(importlib.metadata.distributions(path=[directory]))


def _run_pip(
    requirements: list[str], platform: Platform, target: str, environment: dict[str, str], timeout: int
) -> str | None:
    """Install wheels for a platform into `target`. Return what went wrong, or None."""
    if importlib.util.find_spec("pip"):
        pip = [sys.executable, "-I", "-m", "pip"]
    elif program := shutil.which("pip3", path=environment.get("PATH")):
        pip = [program]
    else:
        return "pip is not installed here"

    command = [*pip, "install", "--quiet", "--no-input", "--no-deps", "--no-compile", "--only-binary=:all:"]
    command += [f"--target={target}", f"--python-version=3.{platform.minor}", f"--abi={platform.abi}"]
    command += ["--implementation=cp", *(f"--platform={tag}" for tag in platform.list_platform_tags())]
    command += requirements
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment | {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"},
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return f"pip took over {timeout} s"

    if not result.returncode:
        return None
    errors = re.findall(r"(?m)^ERROR: (.*)", result.stderr.decode(errors="replace")) or ["it failed"]
    return f"pip: {truncate_line(errors[-1], 200)}"
