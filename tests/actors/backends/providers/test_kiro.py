"""What is particular to Kiro."""

import json

import pytest

from actors.backends.types import ErrorKind, ModelError
from support import apis
from support.apis import APIS, RICH, WIRES
from support.conversations import history, query, sent
from support.replies import ask, with_client
from support.scripted_http import chunked


@pytest.mark.parametrize("form", WIRES)
def test_kiro_gets_alternating_sides_from_any_history(server, form):
    state = sent(server, APIS["kiro"], query(history(form)[:5])).json["conversationState"]
    messages = [*state["history"], state["currentMessage"]]
    user, model = "userInputMessage", "assistantResponseMessage"
    assert [next(iter(each)) for each in messages] == [user, model, user, model, user]
    context, uses = messages[-1][user]["userInputMessageContext"], messages[-2][model]["toolUses"]
    assert [each["toolUseId"] for each in context["toolResults"]] == [each["toolUseId"] for each in uses]
    assert json.dumps(state).count("toolSpecification") == len(context["tools"]) == 1


def test_kiro_is_told_of_a_tool_that_was_called_and_is_gone(server):
    current = sent(server, APIS["kiro"], query(history("kiro"), tools=())).json["conversationState"]["currentMessage"]
    (tool,) = current["userInputMessage"]["userInputMessageContext"]["tools"]
    assert tool["toolSpecification"]["name"] == "shell" and "Not available" in str(tool)


def test_kiro_dropped_between_two_frames_is_transient(server):
    APIS["kiro"].serve(server, chunked(apis.kiro(RICH), then="drop"))
    with pytest.raises(ModelError) as caught:
        ask(server.url, **APIS["kiro"].settings)
    assert caught.value.kind is ErrorKind.TRANSIENT


def test_kiro_without_a_list_has_its_default(server):
    async def work(client):
        return await client.default_model(), await client.window("auto")

    assert with_client(work, server.url, api="kiro", provider="kiro", key="k") == ("auto", None)
