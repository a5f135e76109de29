"""Injects faults into a service under load, and then checks that it kept its promises.

The seed fixes the jobs and the order of the faults. The moment at which each fault lands depends on the machine.
"""

import json
import random
import signal
import threading
import time
from collections import Counter

from chaos.checked_user import CheckedUser
from chaos.faults import FREEZE, FREEZE_SECONDS, KILL, RESULT_HOLDERS, Scene
from chaos.jobs import EFFECT_TOOL
from chaos.surroundings import FlakyServer, Typist
from chaos.undo_user import UndoUser
from chaos.users import LOCAL_USERS, REMOTE_USERS, TIMEOUT
from support.census import census
from support.sshd import HOST
from support.world import eventually, meanwhile


class ChaosRunner:
    """One chaos run: a world, its users, and a table of faults."""

    def __init__(self, world, seed, faults, sshd=None, disk=None):
        """With an `sshd`, the sessions are remote. With a `disk`, one more user undoes turns while a person types."""
        self._world = world
        self._rng = random.Random(seed)
        self._faults = faults
        self._sshd = sshd
        self._disk = disk
        self._server = FlakyServer(world.model)

        # Local actors fall asleep during the run, too. A remote tool host must outlast its link's restart.
        world.limits(idle_seconds=300 if sshd else 2, freeze_seconds=FREEZE_SECONDS)
        world.tool("effect", **EFFECT_TOOL)
        world.profile("chaos", "effect", "subagent_spawn", "ask_user")
        self._effects_file = world.put((sshd or world).project / "effects", "")
        users = REMOTE_USERS if sshd else LOCAL_USERS
        if sshd:
            for session in {session for _, session in users}:
                world.session(session, remote=HOST, cwd=sshd.project)
        self._users = [
            user_class(world, random.Random(f"{seed} {number}"), session, f"agent{number}")
            for number, (user_class, session) in enumerate(users)
        ]
        self._checked_user = None
        if not sshd:
            self._checked_user = CheckedUser(world, random.Random(f"{seed} check"))
            self._users.append(self._checked_user)
        self._typist = None
        self._undo_user = None
        if disk:
            self._typist = Typist(world.put(world.root / "notes" / Typist.SHARED_FILE, "").parent)
            self._undo_user = UndoUser(world, random.Random(f"{seed} undo"), self._typist)
            self._users.append(self._undo_user)

        self._user_futures = []
        self._start_command = None
        self._processes_seen = set()
        self._loss_times = []
        self._kills_by_role = Counter()
        self._faults_by_kind = Counter()
        self._frozen = set()

    def run(self, count):
        """Inject faults until this many have taken effect. Check the outcome, and return its figures."""
        started_at = time.monotonic()
        stop = threading.Event()
        self._user_futures = [meanwhile(user.work, stop) for user in self._users]
        # Whatever else the table holds, a burst has about two kills and lasts about 0.4 s.
        kill_share = sum(f.weight for f in self._faults if f.kind == KILL) / sum(f.weight for f in self._faults)
        while self._faults_by_kind.total() < count:
            for _ in range(self._rng.randint(1, round(3 / kill_share))):
                time.sleep(self._rng.uniform(0, 0.4 * kill_share))
                self._inject_fault()
            self._wait_for_progress()
        eventually(lambda: self._poll_processes() and not self._frozen, TIMEOUT)
        stop.set()
        for future in self._user_futures:
            future.result(TIMEOUT)
        return self._check() | {"seconds": round(time.monotonic() - started_at)}

    def _poll_processes(self):
        """Return the live processes. If nothing is left that could restart the service, revive it as a user would."""
        processes = census(self._world)
        self._processes_seen.update(processes)
        if any(process.role in RESULT_HOLDERS for process in self._frozen):
            self._loss_times.append(time.time())
        self._frozen = {process for process in self._frozen if process.stopped}
        guardians = {process for process in processes if process.role in ("supervisord", "supervisor")}
        is_starting = self._start_command and self._start_command.poll() is None
        if not guardians and not is_starting:
            self._start_command = self._world.spawn("ollie", "start")
        if guardians <= self._frozen:
            for guardian in guardians:
                guardian.send(signal.SIGCONT)
        return processes

    def _inject_fault(self):
        (fault,) = self._rng.choices(self._faults, [fault.weight for fault in self._faults])
        # The fault has a generator of its own, because the number of its draws depends on what is running.
        fault_rng = random.Random(self._rng.random())
        scene = Scene(self._poll_processes(), self._server, self._disk, self._typist, self._loss_times)
        started_at = time.time()
        hit = fault.inject(fault_rng, scene)
        if hit:
            self._faults_by_kind[fault.kind] += 1

        if fault.kind == FREEZE:
            self._frozen.update(hit)
        if fault.kind == KILL:
            self._kills_by_role.update(process.role for process in hit if process.role != "tool")
            if any(process.role in RESULT_HOLDERS for process in hit):
                self._loss_times += [started_at, time.time()]
            self._poll_processes()

    def _wait_for_progress(self):
        """Wait until every user's agent has taken a step. One that dies eight times at one point gives its turn up."""
        counts = [len(user.reached_steps) for user in self._users]

        def all_have_progressed():
            for future in self._user_futures:
                if future.done():
                    future.result()  # Raises the error that ended the user.
            time.sleep(0.1)
            self._poll_processes()
            return all(len(user.reached_steps) > count for user, count in zip(self._users, counts, strict=True))

        eventually(all_have_progressed, TIMEOUT)

    def _check(self):
        effects = Counter(json.loads(line)["token"] for line in self._effects_file.read_text().splitlines())
        assert [token for token, count in effects.items() if count > 1] == [], "a tool ran twice"
        blocks = [block for user in self._users for block in user.check(effects, self._loss_times)]
        results = [block["content"] for block in blocks if block["role"] == "tool"]
        agent_rows = [row for user in self._users for row in self._world.table(f"{user.agent}/../idx")]
        assert not [row for row in agent_rows if row[3]], "a sub-agent is left"
        self._check_for_orphans()
        self._check_clean_stop()
        undo_figures = self._undo_user.figures() if self._undo_user else {}
        check_figures = self._checked_user.figures() if self._checked_user else {}
        return {
            "faults": self._faults_by_kind.total(),
            "by kind": dict(self._faults_by_kind.most_common()),
            "processes killed": self._kills_by_role.total(),
            "by role": dict(self._kills_by_role.most_common()),
            "refused requests": self._server.refused,
            "prompts": sum(block["role"] == "user" for block in blocks),
            "blocks": len(blocks),
            "calls": len(results),
            "sub-agents": sum(block.get("name") == "subagent_spawn" and "call" in block for block in blocks),
            "questions": sum(block["role"] == "question" for block in blocks),
            "interrupted": sum(text.startswith("interrupted") for text in results),
            **undo_figures,
            **check_figures,
        }

    def _check_for_orphans(self):
        # A second supervisor stands by once supervisord has been replaced.
        allowed = Counter(supervisord=1, supervisor=2, forkserver=1, gateway=1, catalog=1, toolhost=1, launcher=1)
        if self._sshd:  # Nothing has fallen asleep, and with ssh come its shell and its watchdog.
            allowed.update(session=2, agent=len(self._users), link=1, ssh=3)

        def find_orphans():
            processes = self._poll_processes()
            still_alive = {process.pid for process in self._processes_seen if process.alive}
            detached = still_alive - {process.pid for process in processes}
            # Tools are not counted, because the launcher keeps some processes ready for the next calls.
            excess = Counter(process.role for process in processes if process.role != "tool") - allowed
            return excess, detached

        try:
            eventually(lambda: not any(find_orphans()))
        except AssertionError:
            raise AssertionError(f"orphans are left: {find_orphans()}") from None

    def _check_clean_stop(self):
        if self._sshd:  # Connect the link, since only then can it tell the remote server to stop.
            self._world.ls(f"{self._users[0].agent}/proc")
        self._world.stop()
        sshd_pids = {self._sshd.server.pid} if self._sshd else set()

        def all_have_ended():
            only_sshd_left = set(self._world.processes()) <= sshd_pids
            return only_sshd_left and not any(process.alive for process in self._processes_seen)

        eventually(all_have_ended)
