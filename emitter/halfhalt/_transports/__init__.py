"""Where events go and commands come from: NATS, or an engine in this process."""
