"""The gateway: the 9P server that serves the files declared in `gateway9p.tree`.

A request passes through these modules in order:

- `listener` accepts the owner's connections, and `actor` serves them and those that tools tunnel over the bus.
- `connection` reads messages, and runs a task for each request.
- `fids` carries out each kind of request.
- `location` is the place in the tree that a fid points to, with its permissions.
- `handles` are open files, which decide when a write takes effect and what an offset means.
"""
