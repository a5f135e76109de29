"""Thin wrappers over the operating system: paths, durable writes, logs, locks and system calls."""
