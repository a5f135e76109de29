"""The snapshot program, which records what each turn changes in a project, and can undo it. `steps` is its entry.

No model calls it. The tool host runs it in the project's sandbox, with the project as its working directory. The tool
host also imports `periods`, `objects` and `room`, which describe what the two share in a project's store.
"""
