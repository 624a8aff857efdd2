"""One demo agent's process: `python -m halfhalt_processor.demo.worker NAME [URL]`."""

import asyncio
import logging
import sys

import halfhalt
from halfhalt_processor.demo.agents import AGENTS
from halfhalt_processor.demo.notes import Applied, Ended, Found, tell

POLICY = '[[rule]]\ntool = "fetch"\nstall.report_after = "2s"\nstall.interrupt_after = "5s"\n'
SHORTENED = "To save you the wait, a hung `fetch` is reported after 2 s and interrupted after 5 s, not minutes."
_HEARTBEAT = 0.5
_REFUSALS = {"blocked": "block", "interrupted": "interrupt"}


async def _run(name: str) -> None:
    felt: set[str] = set()
    calls: list[halfhalt.ToolStarted] = []

    def feel(action: str | None) -> None:
        if action and action not in felt:
            felt.add(action)
            tell(Applied(name, action))

    def on_receipt(receipt: halfhalt.Receipt) -> None:
        # These have no effect that a hook could see. An automatic command's id ends with its action.
        action = receipt.id.rpartition("-")[2]
        feel(action if receipt.status == "applied" and action in ("nudge", "wrap_up") else None)

    halfhalt.on(halfhalt.Finding, lambda finding: tell(Found(name, finding)))
    halfhalt.on(halfhalt.Receipt, on_receipt)
    halfhalt.on(halfhalt.ToolStarted, calls.append)
    halfhalt.on(halfhalt.ToolFailed, lambda event: feel(_REFUSALS.get(event.refused or "")))
    halfhalt.on(halfhalt.Waiting, lambda event: feel(event.on))
    try:
        async with halfhalt.execution(name, prompt=AGENTS[name].about) as run:
            status, outcome = "completed", await AGENTS[name].work(run)
            run.record(outcome)
    except halfhalt.ExecutionCancelled:
        feel("cancel")
        status, outcome = "cancelled", f"stopped after {len(calls)} calls"
    tell(Ended(name, status, len(calls), outcome))


def main(name: str, url: str | None = None) -> None:
    logging.getLogger("halfhalt").setLevel(logging.ERROR)  # the demo shows the findings itself
    if url:
        halfhalt.connect(url, heartbeat=_HEARTBEAT)
    else:
        halfhalt.local(POLICY, heartbeat=_HEARTBEAT)
    asyncio.run(_run(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
