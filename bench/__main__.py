"""Every measure in turn: `python -m bench`. Each also runs alone, as `python -m bench.latency`."""

from bench import agent, host, imports, latency, memory, scale, sizing, storage, throughput
from bench.table import main

if __name__ == "__main__":
    modules = agent, host, imports, throughput, latency, memory, scale, sizing, storage
    main(*(module.measure for module in modules))
