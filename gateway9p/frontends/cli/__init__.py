"""The commands. Each is a 9P client, and imports only what it uses, so that it starts quickly."""
