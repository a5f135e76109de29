"""The tool host: it finds tools, and runs each tool call in a sandboxed process.

The `actor` creates a `call` for each `RunTool`. It finds its tool in the `registry`, checks its `arguments` and waits
for its `locks`. The `runner` gets a `sandbox` and has the `launcher` fork a process into it. That process reaches the
file tree through a `tree_relay`, its `output` is collected, and `results` interprets that for the model.

`procs`, `residents`, `snapshots` and `file_versions` hold what outlasts a call. `instructions` reads the rules and
skills on this host, `remote` runs a tool host on another machine, and `tools` is the shipped tools' code.
"""
