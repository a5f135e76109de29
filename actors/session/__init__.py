"""The session actor, which owns a session's agents, plan, goal, policy and environment."""
