"""Replays a run, asks the gate and stores checkpoints."""
