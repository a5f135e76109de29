"""Injects faults into a service under load, and then checks that it kept its promises.

The seed fixes the jobs and the order of the faults. The moment at which each fault lands depends on the machine.
"""

import json
import random
import threading
import time
from collections import Counter

from chaos.faults import RESULT_HOLDERS
from chaos.jobs import EFFECT_TOOL
from chaos.users import LOCAL_USERS, REMOTE_USERS, TIMEOUT
from support.census import census
from support.sshd import HOST
from support.world import eventually, meanwhile


class ChaosRunner:
    """One chaos run: a world, its users, and a table of faults."""

    def __init__(self, world, seed, faults, sshd=None):
        """With an `sshd`, the sessions are remote."""
        self._world = world
        self._rng = random.Random(seed)
        self._faults = faults
        self._sshd = sshd

        # Local actors fall asleep during the run, too. A remote tool host must outlast its link's restart.
        world.limits(idle_seconds=300 if sshd else 2)
        world.tool("effect", **EFFECT_TOOL)
        world.profile("chaos", "effect", "subagent_spawn")
        self._effects_file = world.put((sshd or world).project / "effects", "")
        users = REMOTE_USERS if sshd else LOCAL_USERS
        if sshd:
            for session in {session for _, session in users}:
                world.session(session, remote=HOST, cwd=sshd.project)
        self._users = [
            user_class(world, random.Random(f"{seed} {number}"), session, f"agent{number}")
            for number, (user_class, session) in enumerate(users)
        ]

        self._user_futures = []
        self._start_command = None
        self._processes_seen = set()
        self._loss_times = []
        self._kills_by_role = Counter()
        self._faults_landed = 0

    def run(self, kills):
        """Inject faults until they have killed this many processes. Check the outcome, and return its figures."""
        started_at = time.monotonic()
        stop = threading.Event()
        self._user_futures = [meanwhile(user.work, stop) for user in self._users]
        while self._kills_by_role.total() < kills:
            for _ in range(self._rng.randint(1, 3)):
                time.sleep(self._rng.uniform(0, 0.4))
                self._inject_fault()
            self._wait_for_progress()
        stop.set()
        for future in self._user_futures:
            future.result(TIMEOUT)
        return self._check() | {"seconds": round(time.monotonic() - started_at)}

    def _poll_processes(self):
        """Return the live processes. If nothing is left that could restart the service, start it as a user would."""
        processes = census(self._world)
        self._processes_seen.update(processes)
        is_down = not any(process.role in ("supervisord", "supervisor") for process in processes)
        is_starting = self._start_command and self._start_command.poll() is None
        if is_down and not is_starting:
            self._start_command = self._world.spawn("ollie", "start")
        return processes

    def _inject_fault(self):
        (fault,) = self._rng.choices(list(self._faults), self._faults.values())
        # The fault has a generator of its own, because the number of its draws depends on what is running.
        fault_rng = random.Random(self._rng.random())
        processes = self._poll_processes()
        started_at = time.time()
        roles_hit = [process.role for process in fault(fault_rng, processes)]

        if RESULT_HOLDERS.intersection(roles_hit):
            self._loss_times += [started_at, time.time()]
        self._kills_by_role.update(role for role in roles_hit if role != "tool")
        if roles_hit:
            self._faults_landed += 1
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
        return {
            "kills": self._kills_by_role.total(),
            "by role": dict(self._kills_by_role.most_common()),
            "strikes": self._faults_landed,
            "prompts": sum(block["role"] == "user" for block in blocks),
            "blocks": len(blocks),
            "calls": len(results),
            "sub-agents": sum(block.get("name") == "subagent_spawn" and "call" in block for block in blocks),
            "interrupted": sum(text.startswith("interrupted") for text in results),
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
