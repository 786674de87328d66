"""What operators ask of the gate: holds, limits and revocations."""
