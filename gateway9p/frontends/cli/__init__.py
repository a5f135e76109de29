"""The commands `ollie`, `o` and `ollie-9p`.

Each has a module of its name. `ollie.COMMANDS` says which module holds each subcommand. The modules that start with
`run_` or `o_` are parts of `ollie run` and of `o`.

Start-up time is measured, so a command loads only what it uses. That is the reason for the small modules, for the
imports inside functions, and for defining `TYPE_CHECKING` instead of importing `typing`.
"""
