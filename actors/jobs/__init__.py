"""The catalog's list of jobs, which it computes from what the sessions have stored, without waking any.

Nobody stores a job's state, so no crash can leave it wrong. Agents and sessions only tell the catalog when to look.

    index       Answers the requests about jobs, publishes their events, and keeps a cache for the next start.
    reader      Follows one session's files, reading only what has been added to them.
    state       Decides a job's state from the progress of its agents and its goal. No I/O.
"""
