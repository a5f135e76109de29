"""The agent actor: one process for each agent, which runs its prompts against a model and a tool host.

All of an agent's durable state is in its journal (`actors.journal`). A change is appended there first and then applied
to the state in memory, and the turn loop chooses each step from that state alone. So going on after a crash is the same
code as going on after a tool call.

To follow a prompt, read these in order:

    actor           Builds the parts below, and answers requests such as queueing a prompt or stopping a turn.
    worker          Takes prompts from the queue, and starts and ends their turns.
    turn            The turn loop: ask the model, run its tool calls, and repeat until it answers.
    model           One request to the model, with its retries, and the journalling of the reply.
    tool_calls      Sends the calls to the tool host, and journals their results.

A turn also uses:

    turn_config     Its profile, backend and tools, loaded afresh for each turn.
    instructions    Rules, skills and tool hints for the model.
    compaction      Keeps the context inside the model's window; `summary` writes the summaries.
    approvals       Asks the owner before a call leaves the sandbox.
    questions       Puts the model's questions to the owner.
    commands        Runs a command of the owner's in place of the model.
    subagents       A parent's side of its sub-agents.
    run_limits      Holds the work that follows from one prompt to its steps, cost and time.
    background      Tells the model when a background process ends.

Clients are served by `transcript`, `undo` and `fork`. Underneath all of these are:

    store           Writes a record, and then applies it to the state.
    blocks          Makes transcript blocks, and holds those that are still streaming.
    events          Tells other tasks, clients and the parent agent that something has changed.
    phase           Whether the agent is idle, thinking, calling or paused.
"""
