"""What an agent calls, and the driver that it is made of."""
