"""What is particular to Gemini's API."""

import pytest

from support.apis import APIS
from support.conversations import IMAGE, IMAGE_BASE64, history, query, sent


@pytest.mark.parametrize(
    ("model", "is_inside"), [("gemini-3.8-flash", True), ("gemini-flash-latest", True), ("gemini-2.5-pro", False)]
)
def test_from_gemini_3_on_a_tools_image_is_inside_its_result(server, model, is_inside):
    api = APIS["gemini"]._replace(path=f"/models/{model}:streamGenerateContent?alt=sse")
    asked = sent(server, api, query(history("gemini", (IMAGE,)), model=model))
    result = asked.json["contents"][2]["parts"][0]["functionResponse"]
    image = {"inlineData": {"mimeType": "image/png", "data": IMAGE_BASE64.decode()}}
    assert result.get("parts") == ([image] if is_inside else None)
    assert asked.body.count(IMAGE_BASE64) == 2
