"""The ways to reach a remote machine. Each gives a shell there, and forwards a Unix socket. So far there is `ssh`."""
