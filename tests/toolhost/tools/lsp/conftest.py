import sys
from pathlib import Path

import pytest

from support import hosted

SCRIPT = Path(hosted.__file__).with_name("language_server.py")


@pytest.fixture
def scripted():
    """Installs the misbehaving server for `.x` files, and returns a function that sends it an instruction."""

    def install(host, delay=0, timeout=60):
        script = host.put(host.config / "tools/scripted.py", SCRIPT.read_text())
        host.put(
            host.config / "tools/language-servers.conf",
            f"[scripted]\ncommand = {sys.executable} -IS {script} {delay}\nfiles = .x\ntimeout = {timeout}\n",
        )

        def instruct(words="pid", **caller):
            host.put("order.x", words)
            return host.call("lsp_hover", {"path": "order.x", "line": 1, "column": 1}, **caller).text.strip()

        return instruct

    return install
