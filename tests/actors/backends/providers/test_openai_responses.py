"""What is particular to the Responses API."""

from support.apis import APIS
from support.conversations import history, query, sent


def test_responses_are_not_stored_and_have_a_cache_key(server):
    body = sent(server, APIS["responses"], query(history("responses")), provider="openai").json
    assert (body["store"], body["prompt_cache_key"]) == (False, "session")
    assert body["include"] == ["reasoning.encrypted_content"] and body["input"][0]["role"] == "developer"
    assert [item["phase"] for item in body["input"] if "phase" in item] == ["commentary", "final_answer"]
