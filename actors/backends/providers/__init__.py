"""One module for each API that a backend can speak.

Each reads from top to bottom: the structs that decode the provider's JSON, whose field names are the provider's; the
request builder; the reply parser; the client; and `connect`. Only the client does I/O.
"""
