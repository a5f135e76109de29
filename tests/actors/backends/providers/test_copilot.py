"""What is particular to Copilot."""

import pytest

from support import apis
from support.apis import APIS, Answer
from support.conversations import IMAGE, history, query, sent
from support.replies import ask
from support.scripted_http import whole


@pytest.mark.parametrize(("length", "initiator"), [(1, "user"), (4, "agent")])
def test_copilot_is_told_who_began_a_request_and_of_images(server, length, initiator):
    headers = sent(server, APIS["copilot-chat"], query(history("openai", (IMAGE,))[:length])).headers
    assert (headers["X-Initiator"], headers["Copilot-Vision-Request"]) == (initiator, "true")


def test_copilot_with_no_list_speaks_chat(server):
    server.on("/chat/completions", whole(apis.chat(Answer("ok"))))
    assert ask(server.url, **APIS["copilot-chat"].settings).text == "ok"
