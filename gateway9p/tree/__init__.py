"""The file tree: which files there are, and what each one does.

`root` declares the whole tree as one table of the kinds of node in `nodes`, and `help` renders that table. The other
modules hold the files' handlers. A handler takes a `RequestContext`, and usually turns into one message to an actor.
Nothing here knows the 9P protocol; `gateway9p.server` does.
"""
