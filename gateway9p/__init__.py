"""The 9P file tree, and the programs that use it.

`server` speaks 9P and serves the files that `tree` declares. `frontends` are the user's programs, and reach the tree
through `client`. The two sides have only `codec` in common.
"""
