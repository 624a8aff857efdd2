"""Tells people of findings: `digest` groups them, `shapes` words a message, and a `Webhook` sends it."""
