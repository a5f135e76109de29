"""The user interfaces: the commands (`cli`), the terminal chat (`chat`) and the bridge to editors (`acp`).

Each is built on `gateway9p.client`. `cli` imports the other two only to start them, and neither imports `cli`.
"""
