"""The language-server tools.

A tool call is short-lived and a language server is slow to start, so a resident daemon holds the project's servers.
`calls` and `client` run in the call's process, import little, and only pass a request on. The rest runs in the daemon.
"""
