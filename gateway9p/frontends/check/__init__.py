"""The workflow of a checked job. Like any workflow it is a client of the tree, which the job's session runs.

__main__    Sends each step to the agent, and ends the goal with its exit code.
steps       Chooses the next step from how the turns so far have ended. No I/O.
schema      Judges an answer by a JSON Schema.
"""
