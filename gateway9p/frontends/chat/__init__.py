"""The chat in the terminal: a 9P client like any other."""
