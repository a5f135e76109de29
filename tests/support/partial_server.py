"""A language server that knows only part of a project, as TypeScript's and pyright do.

It knows the open files, and those beside a file `build` once one of them is open. The only name is `hop`, which
`def hop` defines. With the argument `busy` it announces work that never ends. It offers diagnostics late, and
never sends any unasked.
"""

import json
import sys
from pathlib import Path

opened = set()


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.buffer.flush()


def span(path):
    start = path.read_text(encoding="utf-8-sig").index("hop")
    return {"start": {"line": 0, "character": start}, "end": {"line": 0, "character": start + 3}}


def answer(method, path, params):
    built = {each for one in opened if one.with_name("build").exists() for each in one.parent.glob("*.x")}
    known = [each for each in opened | built if "hop" in each.read_text()]
    if method == "definition":
        known = [each for each in Path.cwd().rglob("*.x") if "def hop" in each.read_text()]
    if method in ("references", "definition"):
        return [{"uri": each.as_uri(), "range": span(each)} for each in known]
    if method == "rename":
        new = params["newName"]
        if "def hop" not in path.read_text():  # At a use, it makes an alias in that file alone.
            known = [path]
            new = f"hop as {new}"
        return {"changes": {each.as_uri(): [{"range": span(each), "newText": new}] for each in known}}
    return {"items": [{"range": span(path), "message": "as asked"}]}


while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    method = message.get("method", "").rpartition("/")[2]
    params = message.get("params", {})
    path = Path(params.get("textDocument", {}).get("uri", "").removeprefix("file://"))
    if method == "initialize":
        capabilities = {f"{each}Provider": True for each in ("references", "definition", "rename")}
        send(id=message["id"], result={"capabilities": capabilities})
    elif method == "initialized":
        for kind in ("begin",) if "busy" in sys.argv else ("begin", "end"):
            send(method="$/progress", params={"token": 1, "value": {"kind": kind}})
    elif method == "didOpen":
        opened.add(path)
        registration = {"registrations": [{"id": "1", "method": "textDocument/diagnostic"}]}
        send(id="late", method="client/registerCapability", params=registration)
    elif method == "didClose":
        opened.discard(path)
    elif method in ("references", "definition", "rename", "diagnostic"):
        send(id=message["id"], result=answer(method, path, params))
    elif method and "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "unknown"})
