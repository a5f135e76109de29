"""Code that the tools share: arguments and errors, reading and saving files, diffs and search. None of it is a tool."""
