"""The program that does all the git work for jobs' worktrees. `toolhost.worktrees` runs it, a step at a time.

A job's repository is its own, and nothing in it is trusted. Its work leaves its sandbox as a pack, which is checked
on its way into the mirror. Only the mirror's objects reach the project.

    steps       The table of steps, and where each runs.
    git         Runs git so that it starts no program that a configuration names.
    job         The job's own repository: making it, and collecting the work in it.
    mirror      The mirror: the project's history and the job's saved work, side by side.
    project     The project's repository: the job's branch there, and the merge.
    checkout    Brings a checkout from one commit to another, in a way that can be interrupted.
    include     Copies the ignored files that `.worktreeinclude` names.
"""
