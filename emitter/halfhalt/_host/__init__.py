"""What differs between hosts: their kind of thread, and their async library."""
