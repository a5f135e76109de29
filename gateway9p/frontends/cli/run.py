"""`ollie run`: does one job in the current directory, and follows it to its end through any crash of the service.

The job is a prompt for one agent (`PromptTask`), or with `--workflow` a goal for a team (`run_goal.GoalTask`).
The answer goes to stdout, and `run_activity` shows everything else on stderr.
"""

import json
import signal
import time
from argparse import ArgumentParser, Namespace

from gateway9p.client.connect import ServiceConnection
from gateway9p.client.conversation import Conversation, TurnRequest
from gateway9p.client.ninep import NinePClient, StorageError, SuspendedError
from gateway9p.client.refs import WORKING_STATES
from gateway9p.frontends import console
from gateway9p.frontends.cli.run_activity import RED, ActivityPrinter
from gateway9p.frontends.cli.run_check import build_check
from gateway9p.frontends.cli.run_options import build_prompt, build_run_options, parse_args
from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gateway9p.client.follow import BlockDict, OutcomeDict
    from gateway9p.frontends.cli.run_goal import GoalTask

_STOP_ATTEMPTS = 20
_STOP_RETRY_SECONDS = 0.05


def run(parser: ArgumentParser, argv: list[str]) -> int:
    """Run the job, print its answer or, if it is detached, its name, and return the exit code."""
    args = parse_args(parser, argv)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)

    job = None
    try:
        job = JobRunner(args, build_prompt(args))
        return _run_job(job, args)
    except (OllieError, KeyboardInterrupt) as error:
        if args.json:
            from gateway9p.frontends.cli.run_result import describe_cut_short

            _print_result(describe_cut_short(error, sent=bool(job and job.sent)), job)
        raise


def _run_job(job: "JobRunner", args: Namespace) -> int:
    started = time.monotonic()
    try:
        job.open()
        if args.detach:
            print(job.detach())
            return 0
        outcome = job.follow()
    except KeyboardInterrupt:
        stopped = job.stop()
        job.close()
        job.activity.show_stopped(stopped)
        if not (args.json and stopped):
            raise
        _print_result(stopped, job)
        return console.EXIT_INTERRUPTED
    except OllieError:
        job.activity.clear_status()
        raise
    except OSError:  # The output has failed, so nobody can be shown the rest.
        job.close()
        raise
    job.close()

    succeeded = outcome["status"] == "done"
    if not succeeded:
        job.activity.print_line(f"ollie: {outcome['error']}", RED)
    elif not args.json:
        print(strip_ansi(outcome["reply"]).removesuffix("\n"), flush=True)
    job.activity.show_outcome(outcome, time.monotonic() - started)
    if args.json:
        _print_result(outcome, job)
    if succeeded:
        return 0
    return console.EXIT_USAGE if outcome["misconfigured"] else console.EXIT_FAILED


def _print_result(outcome: "OutcomeDict", job: "JobRunner | None") -> None:
    from gateway9p.frontends.cli.run_result import format_result

    print(format_result(outcome, session=job.name if job else "", turn=job.last_turn if job else 0), flush=True)


class PromptTask:
    """The requests that an ordinary job makes of the service, for one turn of one agent. Every method is idempotent."""

    def __init__(self, conversation: Conversation, prompt: str, args: Namespace, bypass: str) -> None:
        self._conversation = conversation
        self._turn = TurnRequest(prompt, yolo=args.yolo, bypass=bypass, images=args.image, run=build_run_options(args))
        self._check_fields = args.check_fields
        self._is_checked = False

    @property
    def sent(self) -> bool:
        """Whether the service may have the prompt."""
        return self._turn.sent

    def open(self, tree: NinePClient) -> None:
        """Find or create the session and the agent, and settle the check, which a continued job may have already."""
        ref = self._conversation.open(tree)
        stored = "" if self._conversation.created_session else ref.read_check(tree)
        check = build_check(self._check_fields, stored)
        if check is not None:
            self._turn.options["check"] = check
        self._is_checked = bool(check)

    def send(self, tree: NinePClient) -> None:
        """Send the prompt, and return once it is on disk."""
        self._turn.queue(tree, self._conversation.ref)

    def follow(self, tree: NinePClient, on_block: "Callable[[BlockDict], object]") -> "OutcomeDict":
        """Send the prompt, deliver the turn's blocks from its first, and return its outcome."""
        return self._turn.run(tree, self._conversation.ref, on_block)

    def stop(self, tree: NinePClient) -> None:
        """Stop this turn, and no other of the same agent. A checked job is stopped as a whole."""
        self._conversation.ref.control(tree, f"stop {self._turn.id}")
        if self._is_checked:
            self._conversation.ref.session_ref.control(tree, "stop")

    def read_stopped(self, tree: NinePClient, on_block: "Callable[[BlockDict], object]") -> "OutcomeDict":
        """Deliver the blocks of a task that has been stopped, and return its outcome."""
        return self.follow(tree, on_block)


class JobRunner:
    """Takes a task from start to end: retries each step after a lost connection, shows blocks, and asks the user."""

    def __init__(self, args: Namespace, prompt: str) -> None:
        self._args = args
        self._conversation = Conversation(
            args.session or "",
            name_from=prompt if args.detach or args.worktree else "",
            latest=args.latest,
            ephemeral=args.ephemeral,
            worktree=args.worktree,
            remote=args.remote,
            settings=args.settings,
        )
        self._keyboard = console.open_keyboard()
        self._bypass = args.bypass or ("ask" if args.detach or self._keyboard is not None else "deny")
        self._task = self._create_task(prompt)
        self._shown_ids: set[str] = set()
        self.activity = ActivityPrinter()
        self._connection = ServiceConnection()
        self.name = ""
        """The session's, once it is open, if the output has it."""
        self.last_turn = 0
        """The number of the turn of the last block."""

    @property
    def sent(self) -> bool:
        """Whether the service may have the task."""
        return self._task.sent

    def _create_task(self, prompt: str) -> "PromptTask | GoalTask":
        if not self._args.workflow:
            return PromptTask(self._conversation, prompt, args=self._args, bypass=self._bypass)
        from gateway9p.frontends.cli.run_goal import GoalTask  # It imports threading and the configuration parsers.

        return GoalTask(self._conversation, prompt, args=self._args, bypass=self._bypass)

    def open(self) -> None:
        """Find or create the conversation, and resume it if it is paused."""
        try:
            self._connection.call_retrying(self._task.open)
        except SuspendedError:
            raise
        except OllieError as error:
            self._connection.call_retrying(self._conversation.discard)
            if isinstance(error, StorageError):
                raise
            raise ConfigError(error) from None  # Any other failure at this step lies in the user's options.

        if self._args.json or self._args.detach:
            self.name = self._connection.call_retrying(self._conversation.ref.session_ref.read_name)
        if self._conversation.moved_from:
            self.activity.print_line(f"The conversation has followed its project from {self._conversation.moved_from}.")
        if self._conversation.was_paused:
            self._connection.call_retrying(lambda tree: self._conversation.ref.session_ref.control(tree, "resume"))
            self.activity.print_line("The session was paused, and is resumed.")
        elif not self._conversation.created_session and self._connection.call_retrying(self._is_agent_busy):
            self.activity.print_line("The agent is at work on an earlier prompt, so this one waits.")

    def detach(self) -> str:
        """Hand the task to the service, and return the job's name."""
        self._connection.call_retrying(self._task.send)
        return self.name

    def follow(self) -> "OutcomeDict":
        """Run the task, show its blocks, and return its outcome."""
        return self._adjust(self._connection.call_retrying(self._follow))

    def stop(self) -> "OutcomeDict | None":
        """Stop the task after a signal, and return its outcome if it has one.

        If it was never sent, discard the session that was created for it.
        """
        self._connection.reconnect()  # The signal may have come in the middle of a message.
        if not self._task.sent:
            self._connection.call_retrying(self._conversation.discard)
            return None
        for _ in range(_STOP_ATTEMPTS):
            try:
                self._connection.call_retrying(self._task.stop)
            except OllieError:
                time.sleep(_STOP_RETRY_SECONDS)  # The prompt may still be on its way to the agent.
            else:
                return self._adjust(self._connection.call_retrying(self._read_stopped))
        return None

    def close(self) -> None:
        """Erase the status line, and delete an ephemeral session."""
        self.activity.clear_status()
        if self._args.ephemeral:
            self._connection.call_retrying(self._conversation.discard)

    def _is_agent_busy(self, tree: NinePClient) -> bool:
        ref = self._conversation.ref
        return bool(ref.agent) and ref.read_value(tree, "state") in WORKING_STATES

    def _follow(self, tree: NinePClient) -> "OutcomeDict":
        return self._task.follow(tree, lambda block: self._on_block(tree, block))

    def _read_stopped(self, tree: NinePClient) -> "OutcomeDict":
        return self._task.read_stopped(tree, self._record_block)

    def _adjust(self, outcome: "OutcomeDict") -> "OutcomeDict":
        if self._args.ephemeral:
            outcome["running"] = []  # They end with the session.
        return outcome

    def _on_block(self, tree: NinePClient, block: "BlockDict") -> None:
        # Blocks come again after a lost connection. They are shown once, but a request may still need its answer.
        if block["id"] not in self._shown_ids:
            self.activity.show_block(block)
        self._record_block(block)
        if block["role"] in ("bypass", "question") and self._bypass == "ask":
            from gateway9p.frontends.cli.run_requests import RequestPrompter

            prompter = RequestPrompter(tree, self._conversation.ref, self._keyboard, self.activity)
            ask = prompter.ask_approval if block["role"] == "bypass" else prompter.ask_question
            ask(block["id"])

    def _record_block(self, block: "BlockDict") -> None:
        """Note a finished block, and print it if it is new and the output is JSON."""
        if block.get("partial") or block["id"] in self._shown_ids:
            return
        self._shown_ids.add(block["id"])
        self.last_turn = block["turn"]
        if self._args.json:
            self.activity.clear_status()
            print(json.dumps(block), flush=True)
