"""Prints the processor time that the Chat Completions client spends, against a server in another process."""

import multiprocessing
import re
import socket
import statistics
import time

import uvloop

from actors.backends.providers.openai_chat import ChatClient
from actors.backends.types import AssistantMessage, ModelRequest, ToolCall, ToolMessage, UserMessage
from protocol.config.backends import Backend

DELTA = b'data: {"id":"c","model":"m","choices":[{"index":0,"delta":{"content":"word "}}]}\n\n'


def serve(listener):
    """The model's name is the number of deltas to send, each as a chunk of its own."""
    connection, _ = listener.accept()
    with connection, connection.makefile("rb") as requests:
        while head := b"".join(iter(lambda: requests.readline().strip(), b"")):
            body = requests.read(int(re.search(rb"Content-Length: (\d+)", head)[1]))
            pieces = [DELTA] * int(re.search(rb'"model":"(\d+)"', body)[1]) + [b"data: [DONE]\n\n", b""]
            chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
            connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks)


async def measure(url):
    client, history = ChatClient(Backend(url=url), {}, 60), [UserMessage("go")]

    async def seconds(deltas):
        start = time.process_time()
        await client.reply(ModelRequest(str(deltas), "system", history), lambda *_: None)
        return time.process_time() - start

    rounds = []
    for step in range(310):
        rounds.append(await seconds(5))
        call = ToolCall(f"call_{step}", "shell", '{"cmd":"true"}')
        history += AssistantMessage("", (call,)), ToolMessage(call, "x" * 1000)
    for step in (10, 300):
        print(f"a request at step {step}: {statistics.median(rounds[step - 9 : step + 10]) * 1000:.2f} ms")
    for deltas in (20_000, 200_000):
        print(f"{deltas:,} deltas: {await seconds(deltas):.2f} s")
    await client.close()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.Process(target=serve, args=(listener,), daemon=True).start()
        uvloop.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}"))
