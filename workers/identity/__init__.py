"""Turns a call's arguments into the digests that identify it."""
