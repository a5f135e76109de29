"""Which images are left out when a server rejects a request for them."""

import base64
import struct

import pytest

from actors.backends.image_size import longest_side
from actors.backends.types import AssistantMessage, ErrorKind, Image, ModelError, UserMessage
from support.apis import APIS, Answer
from support.conversations import converse, query, rejection
from support.replies import RecordingListener, with_client
from support.scripted_http import whole

API = APIS["anthropic"]
SEEN = AssistantMessage("seen")
MANY_IMAGES = "At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels"


def png(number, width=100):
    return Image("image/png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, number))


def conversation(*prompts):
    """Return the history of each request, as one prompt after another brings its images."""
    messages = [message for images in prompts for message in (UserMessage("look", tuple(images)), SEEN)]
    return [messages[:length] for length in range(1, len(messages), 2)]


def serve(server, judge):
    """Reject the requests for whose (width, number) pairs `judge` gives an answer. Return the accepted numbers."""
    accepted = []

    def answer(http):
        blocks = (block for message in server.asked[-1].json["messages"] for block in message["content"])
        files = (base64.b64decode(block["source"]["data"]) for block in blocks if block["type"] == "image")
        images = [struct.unpack_from(">II", data, 16) for data in files]
        if error := judge(images):
            return error(http)
        accepted.append([number for _, number in images])
        return whole(API.wire.build(Answer("ok")))(http)

    API.serve(server, answer)
    return accepted


def anthropics_rule(images):
    return len(images) > 20 and max(images)[0] > 2000 and rejection(MANY_IMAGES)


def test_only_the_old_large_image_goes_and_only_once(server):
    accepted = serve(server, anthropics_rule)
    prompts = [png(0), png(1, 2560)], *([png(number)] for number in range(2, 24))
    listener = converse(server, API, *conversation(*prompts))
    assert accepted[-1] == [0, *range(2, 24)]
    assert listener.of("info") == f"m cannot take an earlier image ({MANY_IMAGES}), so it goes on without"


def test_a_new_large_image_is_seen_at_the_cost_of_old_ones(server):
    accepted = serve(server, anthropics_rule)
    converse(server, API, conversation(*([png(number, 2560)] for number in range(21)))[-1])
    assert accepted == [list(range(11, 21))]


@pytest.mark.parametrize(
    "error",
    [
        rejection("Request exceeds the maximum size", 413),
        whole(b"<html><title>413 Request Entity Too Large</title></html>", 413),
        whole(b"", 413),
        rejection("Request payload size exceeds the limit: 20971520 bytes."),
        rejection("Too many images provided. This model supports up to 6 images"),
        rejection("At most 6 image(s) may be provided in one request."),
        rejection("too much media: 0 document pages + 7 images > 6"),
    ],
)
def test_over_a_limit_on_bytes_or_images_the_older_half_goes(server, error):
    accepted = serve(server, lambda images: len(images) > 6 and error)
    converse(server, API, *conversation(*([png(number)] for number in range(8))))
    assert accepted[-2:] == [[4, 5, 6], [4, 5, 6, 7]]


def test_of_too_many_new_images_the_last_is_kept(server):
    accepted = serve(server, lambda images: len(images) > 1 and rejection("At most 1 image(s) may be provided"))
    converse(server, API, *conversation(map(png, range(4))))
    assert accepted == [[3]]


@pytest.mark.parametrize(("bad", "shown"), [({0}, [1]), ({1}, [0]), ({0, 1}, [])])
def test_a_damaged_image_does_not_take_a_good_one_with_it(server, bad, shown):
    accepted = serve(server, lambda images: bad & {n for _, n in images} and rejection("Could not process image"))
    converse(server, API, conversation([png(0)], [png(1)])[-1])
    assert accepted == [shown]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (rejection("tools.3: the schema of make_image is invalid"), ErrorKind.PERMANENT),
        (whole(b"", 413), ErrorKind.OVERFLOW),
    ],
)
def test_images_that_were_not_the_cause_are_sent_again(server, error, kind):
    request = query(conversation([png(0)], [png(1)])[-1])

    async def work(client):
        serve(server, lambda images: error)
        with pytest.raises(ModelError) as caught:
            await client.reply(request, RecordingListener())
        accepted = serve(server, lambda images: None)
        await client.reply(request, RecordingListener())
        return caught.value.kind, accepted

    assert with_client(work, server.url, **API.settings) == (kind, [[0, 1]])


WEBP = b"RIFF\0\0\0\0WEBP"


@pytest.mark.parametrize(
    "header",
    [
        png(7, 2560).data,
        b"GIF89a\x07\x00\x00\x0a",
        b"\xff\xd8\xff\xe1\x00\x06\xff\xc0\0\0\xff\xff\xc2\x00\x11\x08\x00\x07\x0a\x00",
        WEBP + b"VP8 \0\0\0\0\0\0\0\x9d\x01\x2a\x00\x4a\x07\x00",
        WEBP + b"VP8L\0\0\0\0\x2f" + struct.pack("<I", 6 | 2559 << 14 | 1 << 28),
        WEBP + b"VP8X\x0a\0\0\0\0\0\0\0\x06\0\0\xff\x09\0",
    ],
)
def test_an_images_size_is_read_from_its_header(header):
    assert longest_side(header) == 2560
    assert all(longest_side(header[:length]) <= 2560 for length in range(len(header)))
