"""Edits of backends.conf."""

import pytest

from gateway9p.client import backends_file
from protocol.encoding import BOM


@pytest.mark.parametrize(
    ("bom", "encoding"), [("", "utf-8"), (BOM, "utf-8"), (BOM, "utf-16-le"), (BOM, "utf-16-be"), (BOM, "utf-32-le")]
)
def test_a_change_never_sees_the_bom_and_the_file_keeps_it(tmp_path, monkeypatch, bom, encoding):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    path = tmp_path / "ollie/backends.conf"
    path.parent.mkdir()
    path.write_bytes(f"{bom}[é]\r\n".encode(encoding))

    backends_file.rewrite(lambda text: f"# first\r\n{text}")
    assert path.read_bytes() == f"{bom}# first\r\n[é]\r\n".encode(encoding)
