"""What the tools share: arguments and failures, reading and saving files, diffs and searching. None is a tool."""
