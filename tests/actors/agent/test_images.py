"""Images, from the user and from `file_read`, all the way to the model."""

import base64
import json

from actors.backends.content_filter import IMAGE_PLACEHOLDER
from support.model import call

PNG, JPEG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400, b"\xff\xd8\xff\xe0 pixels"


def shown(request):
    parts = (
        part for message in request["messages"] if isinstance(message["content"], list) for part in message["content"]
    )
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def test_images_reach_a_model_that_sees_and_are_explained_to_one_that_does_not(world):
    def blind(exchange):
        if exchange.body["model"] == "other" and shown(exchange.body):
            return lambda exchange: exchange.refuse(400, "image input is not supported")
        return None

    world.model.brain = blind
    world.put(world.project / "shot.png", PNG)
    world.put(world.project / "misnamed.gif", JPEG)
    urls = [
        f"data:image/{kind};base64,{base64.b64encode(data).decode()}" for kind, data in (("png", PNG), ("jpeg", JPEG))
    ]
    prompt = world.model.script(call("file_read", path="misnamed.gif"), "seen")
    done = world.ollie("run", "--session", "s", "--image", "shot.png", prompt)
    assert (done.stdout, shown(world.model.request(prompt))) == ("seen\n", urls)
    assert "misnamed.gif is a picture (image/jpeg" in world.model.request(prompt)["messages"][3]["content"]

    done = world.ollie("run", "--session", "s", "--model", "other", prompt := world.model.script("unseen"))
    assert (
        done.stdout == "unseen\n" and "other cannot take 2 earlier images (image input is not supported)" in done.stderr
    )
    assert json.dumps(world.model.request(prompt)).count(IMAGE_PLACEHOLDER) == 2

    world.restart()
    world.ollie("run", "--session", "s", "--model", "m", prompt := world.model.script("seen again"))
    assert shown(world.model.request(prompt)) == urls


def test_what_is_no_image_is_refused_before_the_service_starts(world):
    world.put(world.project / "text.png", "words")
    world.put(world.project / "huge.png", PNG * 40)
    for name, words in (("text.png", "is not a PNG"), ("huge.png", "scale it down"), ("none.png", "No such file")):
        done = world.ollie("run", "--image", name, "look")
        assert done.returncode == 2 and words in done.stderr and done.stderr.count("\n") == 1
    assert not world.processes()


def test_a_limit_in_bytes_costs_old_images_and_is_not_taken_for_the_window(world):
    def limit_bytes(exchange):
        if exchange.size > 500_000:
            return lambda exchange: exchange.refuse(413, "Request exceeds the maximum size")
        return lambda exchange: exchange.finish_with({"content": "ok"}, "stop", prompt_tokens=9000)

    world.backend(context=1_000_000)
    world.model.brain = limit_bytes
    agent = world.agent()
    world.put(world.project / "shot.png", PNG)
    for count in (3, 1):
        done = world.ollie("run", "--session", "s", *["--image", "shot.png"] * count, prompt := world.model.script())
    assert done.stdout == "ok\n" and len(shown(world.model.request(prompt))) == 2

    for _ in range(3):
        world.ask(agent, "words " * 5000)
    assert not [text for text in world.texts(agent, "info") if text.startswith(("Compacted", "Shortened"))]
