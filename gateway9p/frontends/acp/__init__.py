"""The bridge to editors: the Agent Client Protocol (ACP), version 1, served as a client of the file tree.

`rpc` carries the messages, `schema` parses their parameters, and `methods` handles them. Each conversation that the
editor has open is a `session`. `updates` sends its blocks to the editor, in the shapes that `render` builds, and
`permissions` asks about its requests to leave the sandbox.
"""
