"""What each file does: mostly, it turns into one message."""
