"""What a session does with its agents' errors. The test plays the bus and the store."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from actors.session import store
from actors.session.actor import SessionActor
from actors.session.goal import GoalRunner
from protocol.errors import NotFound, OllieError
from protocol.messages.session import AgentInfo, Broadcast, Goal, StopWork
from protocol.messages.supervisor import ActorInfo

ERRORS = pytest.mark.parametrize(("error", "is_logged"), [(OllieError("disk full"), True), (NotFound("killed"), False)])


@ERRORS
def test_an_agent_that_cannot_take_a_change_is_logged_unless_it_is_gone(caplog, error, is_logged):
    running = [ActorInfo("agent/s/a", pid=1, restarts=0)]
    bus = Mock(ask=AsyncMock(side_effect=[running, error]))
    asyncio.run(SessionActor(bus, Mock(id="s"), Mock()).broadcast(Broadcast("invalidate")))
    assert (str(error) in caplog.text) == is_logged


@ERRORS
def test_an_agent_that_cannot_be_stopped_is_logged_unless_it_is_gone(monkeypatch, caplog, error, is_logged):
    monkeypatch.setattr(store, "unfinished_agents", lambda session_id: ["a"])
    session = Mock(id="s", stored=Mock(goal=Goal(), agents=[AgentInfo("a", "ada")]))
    asyncio.run(GoalRunner(Mock(ask=AsyncMock(side_effect=error)), session).stop_work(StopWork("id")))
    assert (str(error) in caplog.text) == is_logged
