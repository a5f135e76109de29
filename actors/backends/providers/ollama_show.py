"""What Ollama tells of a model. Only its own API tells it."""

from typing import Any

import msgspec

from actors.backends import lenient_json
from actors.backends.http.endpoint import Endpoint


class Card(msgspec.Struct):
    model_info: dict[str, Any] | None = None
    parameters: str | None = None
    capabilities: list[str] | None = None

    @property
    def sees(self) -> bool | None:
        return "vision" in self.capabilities if self.capabilities else None


_card = lenient_json.Decoder(Card)


async def show(endpoint: Endpoint, model: str) -> Card:
    return await endpoint.fetch("../api/show", _card, lenient_json.encode({"model": model}))
