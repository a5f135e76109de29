"""An agent's journal: the append-only file that holds everything about it, and the state computed from that file.

Each line of the file is one record. The state is a fold over the records, so a restart rebuilds it by reading them.

    records         Every kind of record. Read this first: it lists all that can happen to an agent.
    file            Reading and appending. No other module here touches the journal on disk.
    state           `AgentState`, the fold. The next three are parts of it.
    context         The messages that the model is sent, and their size in tokens.
    undo_stack      The turns that can be undone and redone.
    loop_detector   Notices a model that repeats itself.
    settings        The owner's choices for one agent, on top of its profile.
    progress        `AgentProgress`, a much smaller fold, from which the catalog lists jobs.
    answer_text     Joins the parts of an answer that was cut off.

`actors.agent` appends to a journal. The session and the catalog create, list and inspect journals without waking their
agents, which is why this is a package of its own.
"""
