"""What a partition knows of its runs."""
