"""What halfhalt costs, each figure beside a baseline from the same run. docs/performance.md has the method."""
