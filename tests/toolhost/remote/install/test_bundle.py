"""The choice of libraries for a remote platform."""

import os
import sys
import zipfile
from importlib.metadata import version

import pytest

from protocol.errors import ConfigError
from toolhost.remote.install import bundle
from toolhost.remote.install.bundle import Bundle, Platform


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """An environment in which pip knows one empty directory of wheels, and nothing else."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    return {"HOME": str(tmp_path), **settings}


def test_another_platform_gets_its_own_wheels_once(tmp_path, pip):
    platform = Platform("Linux", "riscv64", "cpython", sys.version_info.minor + 1, "", 31)
    with pytest.raises(ConfigError, match=r"on riscv64 with glibc 2.31.*No matching distribution.*let pip"):
        Bundle(platform, pip)

    tag = f"cp3{platform.minor}-{platform.abi}-manylinux_2_28_riscv64"
    for name in bundle.REQUIRED_LIBRARIES:
        stem = f"{name}-{version(name)}"
        with zipfile.ZipFile(tmp_path / f"{stem}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"{name}/foreign.so", "")
            wheel.writestr(
                f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version(name)}"
            )
            wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
    names = dict(bundle.list_library_files(platform, pip))
    assert {"msgspec/foreign.so", "landlock/__init__.py"} <= names.keys()
    assert all(name.endswith("foreign.so") for name in names if name.endswith(".so"))
    assert dict(bundle.list_library_files(platform, pip | {"PIP_FIND_LINKS": ""})) == names
    # No wheel of tree-sitter was to be had. That stops nothing, and pip is not asked again so soon.
    (failure,) = tmp_path.glob("cache/ollie/wheels/*.failed")
    assert "No matching distribution" in failure.read_text()
    assert not any(name.startswith("tree_sitter") for name in names)
    failed_at = failure.stat().st_mtime_ns
    assert dict(bundle.list_library_files(platform, pip)) == names and failure.stat().st_mtime_ns == failed_at


def test_only_linux_is_supported():
    with pytest.raises(ConfigError, match="CPython on Linux"):
        Bundle(Platform("Darwin", "arm64", "cpython", 12, "", 0), {})
