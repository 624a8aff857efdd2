"""What halfhalt costs, each figure beside a baseline from the same run. docs/measurements.md has the method."""
