"""The launcher: a small process without secrets that forks every tool, and ensures that none outlives its call.

`client` is the tool host's end, and `messages` is the protocol between the two. The rest runs in the launcher
(`server`, `executions`, `signals`) or in its forks (`child`, `namespace`). Those modules import little, because every
page that the launcher holds makes each fork slower.
"""
