"""A language server that misbehaves: `python language_server.py DELAY`.

It finds an error in each line that starts with `bad`, and says so DELAY seconds later, with no version. Asked
to hover, it does what the line says. It appends the saves, and how it was ended, to the file `heard`.
"""

import json
import os
import queue
import sys
import threading
import time

CAPABILITIES = {"hoverProvider": True, "textDocumentSync": {"change": 1, "save": {"includeText": True}}}

texts = {}
unchecked = queue.Queue()
output_lock = threading.Lock()


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


def write(data):
    with output_lock:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()


def publish_diagnostics():
    while True:
        uri, text = unchecked.get()
        time.sleep(float(sys.argv[1]))
        places = [({"line": n, "character": 0}, line) for n, line in enumerate(text.split("\n"))]
        found = [{"range": {"start": at, "end": at}, "message": m} for at, m in places if m.startswith("bad")]
        send(method="textDocument/publishDiagnostics", params={"uri": uri, "diagnostics": found})


def hover(instruction):
    if instruction == "crash":
        os.write(2, b"out of cheese")
        os._exit(3)
    elif instruction == "hang":
        time.sleep(3600)
    elif instruction == "babble":
        write(b"Hello!\r\n\r\n")
    elif instruction == "nonsense":
        return 7
    while instruction == "flood":
        send(method="window/logMessage", params={"message": "x" * (4 << 20)})
    if instruction.startswith("read "):
        return {"contents": "readable" if os.system(f'test -n "$(cat {instruction[5:]})"') == 0 else "closed"}
    if instruction.startswith("write "):
        return {"contents": "writable" if os.system(f"touch {instruction[6:]}") == 0 else "closed"}
    return {"contents": os.environ.get(instruction[1:], "unset") if instruction[0] == "$" else str(os.getpid())}


threading.Thread(target=publish_diagnostics, daemon=True).start()
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    method = message["method"]
    params = message.get("params", {})
    document = params.get("textDocument", {})
    if method in ("textDocument/didOpen", "textDocument/didChange"):
        texts[document["uri"]] = params.get("contentChanges", [document])[0]["text"]
        unchecked.put((document["uri"], texts[document["uri"]]))
    elif method == "initialize":
        send(id=message["id"], result={"capabilities": CAPABILITIES})
    elif method in ("textDocument/didSave", "shutdown", "exit"):
        with open("heard", "a") as log:
            print(method, *params.get("text", "").split(), file=log)
        if "id" in message:
            send(id=message["id"], result=None)
    elif method == "textDocument/hover":
        send(id=message["id"], result=hover(texts[document["uri"]].split("\n")[params["position"]["line"]]))
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "unknown"})
