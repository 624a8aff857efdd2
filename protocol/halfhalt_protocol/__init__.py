"""What agents and processors say to each other, and how it is written on the wire. No I/O."""
