"""Takes a checked job to its end. The exit code is the verdict, and the last line of output the reason."""

import json
import os
import sys
import time

from gateway9p.client.connect import call_when_up
from gateway9p.client.conversation import follow_turn
from gateway9p.client.follow import OutcomeDict
from gateway9p.client.formatting import CHECK_SENDER
from gateway9p.client.ninep import NinePClient, StorageError
from gateway9p.client.refs import AgentRef
from gateway9p.codec import ORDWR
from gateway9p.frontends import console
from gateway9p.frontends.check.steps import CheckDict, JobStopped, Step, choose_step
from protocol.errors import OllieError
from protocol.text import truncate_line

_DISK_RETRY_SECONDS = 1


def main() -> int:
    """Run the job of the session in $OLLIE_SESSION_ID, and return the exit code."""
    while True:
        try:
            call_when_up(_run_job)
        except StorageError:
            time.sleep(_DISK_RETRY_SECONDS)
        except JobStopped:
            return console.EXIT_INTERRUPTED
        except OllieError as error:
            sys.stdout.buffer.write(truncate_line(str(error), 500).encode(errors="replace"))
            return console.EXIT_FAILED
        else:
            return 0


def _run_job(tree: NinePClient) -> None:
    session = AgentRef(os.environ["OLLIE_SESSION_ID"])
    check: CheckDict = json.loads(session.read_value(tree, "check"))
    agent = AgentRef(session.session, check["agent"])

    def find_problem(answer: str) -> str:
        if not check["schema"]:
            return ""
        from gateway9p.frontends.check.schema import AnswerSchema  # Its library is slow to import.

        return AnswerSchema("the schema", check["schema"]).find_problem(answer)

    while step := choose_step(check, _wait_for_turns(tree, agent, check), find_problem):
        if _send(tree, agent, check, step)["status"] == "stopped":  # Also if it was taken back, and so had no turn.
            raise JobStopped


def _wait_for_turns(tree: NinePClient, agent: AgentRef, check: CheckDict) -> list[OutcomeDict]:
    request = json.dumps({"since": check["prompt"], "wait": True})
    return [json.loads(line) for line in tree.rdwr(f"{agent.path}outcomes", request).split("\n") if line]


def _send(tree: NinePClient, agent: AgentRef, check: CheckDict, step: Step) -> OutcomeDict:
    options: dict[str, object] = {"id": step.id, "from": CHECK_SENDER, "follows": check["prompt"]}
    if step.file == "exec":
        options["timeout"] = check["timeout"]
    with tree.open(agent.path + step.file, ORDWR) as stream:
        stream.write(f"{json.dumps(options)}\n{step.text}".encode(errors="replace"))
        return follow_turn(stream, on_block=lambda _: None)


if __name__ == "__main__":
    sys.exit(main())
