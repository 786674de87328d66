"""What the methods of an agent's context do: steps, waits, leases and children."""
