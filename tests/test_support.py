"""The helper by which tests skip when a program that they need is missing or cannot run."""

import pytest

from support.hosted import need


@pytest.fixture
def install_cargo(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "cargo").write_text(script)
        (tmp_path / "cargo").chmod(0o755)
        return str(tmp_path / "cargo")

    return install


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("#!/bin/sh\necho 'error: rustup could not choose a version' >&2; exit 1", "rustup could not choose"),
        ("#!/bin/sh\nexit 126", "exit code 126"),
        ("#!/no/such/interpreter\n", "No such file"),
    ],
)
def test_a_stub_skips_the_test_and_names_the_cause(install_cargo, script, cause):
    install_cargo(script)
    with pytest.raises(pytest.skip.Exception, match=f"cargo cannot run .*{cause}"):
        need("cargo", "cargo")


def test_a_program_that_runs_is_returned(install_cargo):
    path = install_cargo("#!/bin/sh\necho cargo 1.0")
    try:
        assert need("cargo", "cargo") == path
    except pytest.skip.Exception as skipped:
        pytest.fail(str(skipped))
