"""The `result` block, which is the last line of `ollie run --json` however the run ends."""

import json
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gateway9p.client.follow import OutcomeDict


def format_result(outcome: "OutcomeDict", session: str, turn: int) -> str:
    """Return the block as JSON. `session` is the job's name, and `turn` that of the last block."""
    return json.dumps(
        {
            "role": "result",
            "id": os.urandom(4).hex(),
            "content": outcome["reply"] if outcome["status"] == "done" else outcome["error"],
            "time": round(time.time(), 3),
            "turn": turn,
            "status": outcome["status"],
            "session": session,
            "input_tokens": outcome["input_tokens"],
            "output_tokens": outcome["output_tokens"],
            "cost": outcome["cost"],
            "changed": outcome.get("changed", []),
            "changed_incomplete": outcome.get("changed_incomplete", True),
            "denied": outcome.get("denied", []),
            "running": outcome.get("running", []),
        }
    )


def describe_cut_short(error: BaseException, sent: bool) -> "OutcomeDict":
    """Return an outcome for a run that ended without one. If its prompt was `sent`, what it has done is not known."""
    was_interrupted = isinstance(error, KeyboardInterrupt)
    return {
        "status": "stopped" if was_interrupted else "failed",
        "reply": "",
        "error": "stopped" if was_interrupted else str(error),
        "misconfigured": False,
        "input_tokens": 0,
        "output_tokens": 0,
        "cost": None if sent else 0,
        "changed_incomplete": sent,
    }
