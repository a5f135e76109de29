"""Runs a session's tools on another machine.

On the owner's machine, the link (`actor`) takes the place of a tool host. Its `client` keeps a `connection` to the
remote machine over ssh (`transports`). There, `install` starts the remote `server`, which runs the ordinary tool
host. A `channel` at each end delivers every message once, even if the connection breaks.

The remote machine is not trusted. All that it may ask of the owner's machine is in `relay`, and all that it is given
of the owner's configuration is in `config_sync`.
"""
