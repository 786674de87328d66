"""Threads, the event loop and an agent's parallel branches."""
