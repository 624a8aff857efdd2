"""Whatever speaks for an agent that has no emitter of its own. Each drives its runs through `halfhalt.driver`."""
