"""What every backend must do alike."""

import itertools

import pytest

from actors.backends.content_filter import IMAGE_PLACEHOLDER
from actors.backends.errors import ProviderError
from actors.backends.types import ErrorKind, Image, ModelError, ToolCall, UserMessage
from protocol.config import providers
from protocol.errors import MissingKeyError
from support.apis import APIS, KEY, RICH, SIGNATURE, WIRES, Answer, parse
from support.conversations import CACHE_MARKER, IMAGE, IMAGE_BASE64, converse, history, query, sent
from support.replies import RecordingListener, ask, with_client
from support.scripted_http import chunked, whole

TRANSIENT, OVERFLOW, PERMANENT = ErrorKind
every_form = pytest.mark.parametrize("form", WIRES)
every_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)
SIGNING = ("responses", "anthropic", "gemini")


def as_answer(reply):
    return Answer(reply.text, reply.reasoning, reply.calls, reply.cut_off)


def error_from(server, api, answer):
    asked = api.serve(server, answer)
    with pytest.raises(ModelError) as caught:
        ask(server.url, **api.settings)
    tries_both_key_headers = api.name == "anthropic" and caught.value.status == 401
    assert len(asked) == (2 if tries_both_key_headers else 1)
    return caught.value


def test_no_api_is_left_out():
    assert {api.name for api in APIS.values()} | {"embedded"} == set(providers.APIS)


@every_api
def test_text_reasoning_parallel_calls_and_usage(server, api):
    asked = api.serve(server, RICH)
    reply = ask(server.url, listener=(listener := RecordingListener()), **api.settings)
    assert (as_answer(reply), reply.usage) == (RICH, api.wire.usage)
    assert (listener.of("assistant"), listener.of("reasoning"), len(listener)) == (RICH.text, RICH.reasoning, 4)
    assert KEY in str(asked[0].headers) and KEY not in asked[0].path


@every_form
def test_split_at_every_byte(form):
    body = WIRES[form].build(RICH)
    reply = parse(form, body)
    assert parse(form, *(body[at : at + 1] for at in range(len(body)))) == reply
    assert all(parse(form, body[:at], body[at:]) == reply for at in range(len(body)))


@every_form
def test_cut_at_any_byte_it_is_whole_or_a_transient_error(form):
    body = WIRES[form].build(RICH)
    for length in range(len(body)):
        try:
            reply = parse(form, body[:length])
        except ProviderError as error:
            assert error.kind is TRANSIENT, body[:length]
        else:
            # Kiro has no last marker, so only HTTP can tell that a body was cut between two frames.
            assert reply.calls == RICH.calls[: len(reply.calls)] if form == "kiro" else as_answer(reply) == RICH


@every_api
def test_a_dropped_connection_is_transient(server, api):
    body = api.wire.build(Answer("a long enough answer"))
    assert error_from(server, api, chunked(body[: len(body) // 3], then="drop")).kind is TRANSIENT


@every_api
@pytest.mark.parametrize("begun", [False, True])
def test_an_error_inside_a_200(server, api, begun):
    body = api.wire.build(RICH)
    ending = {"ollama": b"\n", "gemini": b"\r\n\r\n"}.get(api.form, b"\n\n")
    first = body[: int.from_bytes(body[:4])] if api.form == "kiro" else body.partition(ending)[0] + ending
    error = error_from(server, api, whole(first * begun + api.wire.failure))
    assert error.kind is TRANSIENT and "Overloaded; try again later" in str(error)


@every_api
def test_a_page_that_is_no_answer(server, api):
    error = error_from(server, api, whole(b"<html><title>Hotel login</title></html>\n"))
    assert error.kind is PERMANENT and "Hotel login; check the backend's url" in str(error)


@every_api
@pytest.mark.parametrize("answer", [Answer(), Answer(cut_off=True), Answer("half", cut_off=True)])
def test_an_empty_or_cut_off_reply(server, api, answer):
    api.serve(server, answer)
    assert as_answer(ask(server.url, **api.settings)) == answer


@pytest.mark.parametrize("name", ["openai", "responses", "anthropic", "kiro"])
def test_a_call_cut_off_before_its_arguments_is_not_made(server, name):
    bare = ToolCall("call_c", "shell", "")
    APIS[name].serve(server, Answer(calls=(*RICH.calls, bare), cut_off=True))
    assert ask(server.url, **APIS[name].settings).calls == RICH.calls


@every_api
@pytest.mark.parametrize(
    ("cause", "kind", "remedy"),
    [
        ("key", PERMANENT, "; check the key in backends.conf"),
        ("model", PERMANENT, "; check the model's name. It offers: m, other"),
        ("credit", PERMANENT, ", or use another backend"),
        ("rate", TRANSIENT, "; try again in 7 s"),
        ("overflow", OVERFLOW, "a model with a larger window"),
    ],
)
def test_one_line_with_the_remedy_and_without_the_key(server, api, cause, kind, remedy):
    error = error_from(server, api, api.errors[cause])
    line = str(error)
    assert error.kind is kind and line.endswith(remedy) and line.isprintable() and KEY not in line


@every_api
def test_a_missing_key_is_named_and_nothing_is_sent(server, api):
    with pytest.raises(MissingKeyError, match=r"\$WORK_KEY, which is not set; export it"):
        ask(server.url, **api.settings | {"key": "", "key_env": "WORK_KEY"})
    assert not server.asked


@every_api
def test_each_request_extends_the_last_byte_for_byte(server, api):
    asked, messages = api.serve(server, Answer("ok")), history(api.form, (IMAGE,))
    messages += UserMessage("more"), *history(api.form)[-2:]
    converse(server, api, *(messages[:length] for length in (1, 4, 5, 7, 8, 10)))
    # Cache markers move on with the conversation, and Kiro's newest message follows the list of the others.
    bodies = [each.body.replace(CACHE_MARKER, b"") for each in asked]
    for earlier, later in itertools.pairwise(bodies):
        assert later.startswith(earlier.partition(b',"currentMessage"')[0].rstrip(b"]}"))
    assert sent(server, api, query(messages)).body == asked[-1].body  # As after a restart.


@pytest.mark.parametrize("reader", APIS.values(), ids=APIS)
@pytest.mark.parametrize("writer", SIGNING)
def test_signed_reasoning_goes_back_to_its_own_model_only(server, writer, reader):
    request = query(history(writer))
    assert sent(server, reader, request).body.count(SIGNATURE.encode()) == 2 * (reader.form == writer)
    assert SIGNATURE.encode() not in sent(server, reader, request, name="another").body


@pytest.mark.parametrize("name", ["responses", "anthropic"])
def test_nor_to_another_model_of_the_same_backend(server, name):
    assert SIGNATURE.encode() not in sent(server, APIS[name], query(history(name), model="other")).body


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("responses", "The encrypted content for item rs_1 could not be verified."),
        ("gemini", "Corrupted thought signature."),
    ],
)
def test_reasoning_that_is_refused_is_left_out_from_then_on(server, name, message):
    asked = APIS[name].serve(server, whole({"error": {"message": message}}, 400), Answer("ok"))
    listener = converse(server, APIS[name], *[history(name)] * 2)
    assert [SIGNATURE.encode() in each.body for each in asked] == [True, False, False]
    assert "its earlier reasoning" in listener.of("info")


@every_api
def test_images_of_the_user_and_of_tools_are_sent(server, api):
    assert sent(server, api, query(history("openai", (IMAGE,)))).body.count(IMAGE_BASE64) == 2


@every_api
def test_a_refused_image_is_replaced_and_those_before_it_are_kept(server, api):
    rejection = whole({"error": {"message": "Could not process image"}}, 400)
    asked = api.serve(server, Answer("ok"), rejection, Answer("ok"))
    before = history("openai", (IMAGE,))[:-1]
    after = [*before, UserMessage("look", (Image("image/png", b"bad"),))]
    listener = converse(server, api, before[:-1], after, after)
    assert [(b'YmFk"' in each.body, IMAGE_PLACEHOLDER.encode() in each.body) for each in asked[1:]] == [
        (True, False),
        (False, True),
        (False, True),
    ]
    assert asked[-1].body.count(IMAGE_BASE64) == 2
    assert listener.of("info") == "m cannot take an image (Could not process image), so it goes on without"


@pytest.mark.parametrize(
    ("name", "listing"),
    [
        ("openai", {"data": [{"id": "m", "architecture": {"input_modalities": ["text"]}}]}),
        ("anthropic", {"id": "m", "capabilities": {"image_input": {"supported": False}}}),
        ("ollama", {"capabilities": ["completion", "tools"]}),
        ("copilot-chat", {"data": [{"id": "m", "capabilities": {"supports": {"tool_calls": True}}}]}),
        ("kiro", {"models": [{"modelId": "m", "supportedInputTypes": ["TEXT"]}]}),
    ],
)
def test_a_model_that_is_listed_without_vision_is_sent_no_image(server, name, listing):
    api = APIS[name]._replace(listing=listing)
    asked = api.serve(server, Answer("ok"))
    listener = converse(server, api, *[history("openai", (IMAGE,))] * 2)
    assert [each.body.count(IMAGE_PLACEHOLDER.encode()) for each in asked] == [2, 2]
    assert IMAGE_BASE64 not in asked[0].body and listener.of("info").count("m cannot see images") == 1


@pytest.mark.parametrize(
    ("name", "first", "second", "cursor"),
    [
        (
            "anthropic",
            {"data": [{"id": "a", "max_input_tokens": 9}], "has_more": True},
            {"data": [{"id": "b"}], "has_more": False},
            "after_id=a",
        ),
        (
            "gemini",
            {"models": [{"name": "models/a", "inputTokenLimit": 9}], "nextPageToken": "x/y"},
            {"models": [{"name": "models/b"}, {"name": "models/e", "supportedGenerationMethods": ["embed"]}]},
            "pageToken=x%2Fy",
        ),
        (
            "kiro",
            {"models": [{"modelId": "a", "tokenLimits": {"maxInputTokens": 9}}], "nextToken": "x"},
            {"models": [{"modelId": "b"}]},
            '"nextToken":"x"',
        ),
    ],
)
def test_models_come_in_pages(server, name, first, second, cursor):
    server.on("", whole(first), whole(second))
    models = with_client(lambda client: client.models(), server.url, **APIS[name].settings)
    assert [(model.name, model.window) for model in models] == [("a", 9), ("b", None)]
    assert cursor in server.asked[1].path + server.asked[1].body.decode()
