"""Installs and starts the remote server, on a machine that needs only `sh` and Python.

`bundle` collects the files and `installer` sends them, both on the owner's machine. `bootstrap` receives them on the
remote one.
"""
