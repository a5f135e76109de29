"""The manual's sections for Azure, Bedrock and Vertex, each against a server that takes only that service's request."""

import re
from pathlib import Path

import msgspec
import pytest

from protocol.config import backends, ini
from support.apis import WIRES, Answer
from support.replies import HELLO, RecordingListener, with_client
from support.scripted_http import whole

MANUAL = Path(__file__).parents[3] / "docs/backends.md"
EXAMPLES = re.search(r"### Azure, Bedrock and Vertex\n.*?```ini\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
BEARER = ("Authorization", "Bearer secret")
REQUESTS = {
    "azure": ("responses", "/openai/v1/responses", BEARER),
    "azure-entra": ("responses", "/openai/v1/responses", BEARER),
    "azure-versioned": (
        "openai",
        "/openai/deployments/DEPLOYMENT/chat/completions?api-version=2024-10-21",
        ("api-key", "secret"),
    ),
    "azure-claude": ("anthropic", "/anthropic/v1/messages", ("x-api-key", "secret")),
    "bedrock": ("responses", "/openai/v1/responses", BEARER),
    "bedrock-claude": ("anthropic", "/anthropic/v1/messages", BEARER),
    "vertex": ("openai", "/v1/projects/PROJECT/locations/global/endpoints/openapi/chat/completions", BEARER),
    "vertex-express": (
        "gemini",
        "/v1/publishers/google/models/MODEL:streamGenerateContent?alt=sse",
        ("x-goog-api-key", "secret"),
    ),
}
"""For each section: the wire format, the path, and the header with the key."""
VARIABLES = ("AZURE_OPENAI_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_API_KEY")


@pytest.mark.parametrize("name", [section.name for section in ini.parse("manual", EXAMPLES)])
def test_a_section_of_the_manual_gets_an_answer(server, tmp_path, name):
    form, path, (header, value) = REQUESTS[name]

    def answer(http):
        if http.headers[header] != value:
            return whole(b"no key", 401)(http)
        return (whole(WIRES[form].build(Answer("ok"))) if http.path == path else whole(b"", 404))(http)

    async def work(client):
        request = msgspec.structs.replace(HELLO, model=await client.default_model())
        return await client.reply(request, RecordingListener())

    server.on("", answer)
    for program in ("az", "gcloud"):
        (tmp_path / program).write_text("#!/bin/sh\necho secret\n")
        (tmp_path / program).chmod(0o755)
    env = dict.fromkeys(VARIABLES, "secret") | {"PATH": str(tmp_path)}
    sections = ini.parse("manual", re.sub(r"(?m)^url = https://[^/]+", f"url = {server.url}", EXAMPLES))
    backend = backends.read("manual", next(section for section in sections if section.name == name), env)
    assert with_client(work, env=env, **msgspec.structs.asdict(backend)).text == "ok"
