"""What the CLI and the dashboard read from NATS. It needs only a connection, so any processor can serve it."""
