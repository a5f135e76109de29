"""What the commands, the chat and the editors' bridge share: how to reach the service, and how to read its files."""
