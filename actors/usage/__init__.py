"""The prices of requests to models, and the log of their usage."""
