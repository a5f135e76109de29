"""The chat's /commands. `table` looks them up and runs them, and each other module holds one group."""
