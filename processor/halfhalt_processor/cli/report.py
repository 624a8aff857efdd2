"""`halfhalt report`."""

import datetime
from collections.abc import Callable

import click
from nats.aio.client import Client

from halfhalt_detectors.spend.amounts import describe
from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.operator import Operator, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.screen import Cell, Column, Screen, iso_time, span, styled
from halfhalt_processor.cli.wording import namespace_text
from halfhalt_processor.reading.comparison import LEAST_RUNS, Comparison, Measure
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.reading.report import AgentReport, Report, read_report
from halfhalt_processor.terminal import counted

_ROWS = 30
_VERDICTS = {"too_few": "too few to tell", "not_measured": "not measured", "unclear": "no clear difference"}


@operator_command(
    "halfhalt report --since 7d",
    "halfhalt report --since 1h --agent 'billing-*' --json | jq .total",
    json_help="Print one JSON object.",
)
@click.option("--since", type=DURATION, default="7d", show_default=True, help="How far back.")
@shared.agent_option
@shared.limit_option(_ROWS)
@shared.iso_option
def report(operator: Operator, since: float, agent: str | None, limit: int | None) -> None:
    """Count each agent's runs, spend and interventions.

    A fruitless step is one that brought nothing new. With a `holdout` in the policy, guarded runs are set beside the
    control group, which is the only way to know what stepping in is worth.
    """

    async def read(client: Client) -> Report:
        processors = await read_processors(client)
        operator.warn_if_unwatched(processors)
        found = await read_report(client, since, processors, operator.namespace, agent)
        if absent := set(found.partitions_missing) - set(processors.unowned):
            screen.warn(f"{counted(len(absent), 'partition')} of 17 keep no ledger; upgrade every processor")
        return found

    screen = operator.screen
    found = operator.run(read)
    if screen.as_json:
        screen.data(found)
        return
    _period(screen, found)
    if not found.agents:
        screen.line(f"No run{f' of {agent}' if agent else ''}{operator.where} was seen in that time.")
        return
    most = shared.limited(limit, _ROWS)
    _counts(screen, found, most)
    compared = [(one, one.holdout) for one in found.agents if one.holdout]
    for one, comparison in compared[:most]:
        _comparison(screen, one, comparison)
    screen.line()
    if compared:
        text = "A difference is guarded less control, with its 95% interval. Runs that are still open are in neither."
    else:
        text = 'What stepping in is worth has not been measured. For a control group, put holdout = "5%" in the policy.'
    screen.wrapped("", styled(text, "dim"))


def _period(screen: Screen, found: Report) -> None:
    def when(time: float) -> str:
        local = datetime.datetime.fromtimestamp(time).astimezone()
        return iso_time(time) if screen.iso else local.strftime("%Y-%m-%d %H:%M %Z")

    screen.line(
        styled(f"From {when(found.since)} until now ({span(max(1, round(found.until - found.since)))})", "bold")
    )
    for begin, end in found.gaps:
        asked = span(round(found.until - found.asked_since) or 1)
        text = f"The {asked} that you asked for is not covered: " + (
            "the ledger goes back no further."
            if end <= found.since
            else f"runs between {when(begin)} and {when(end)} are missing."
        )
        screen.wrapped("", styled(text, "yellow"))
    screen.line()


def _counts(screen: Screen, found: Report, most: int) -> None:
    """As two tables, so that no column is lost on a terminal of 80."""
    named: list[tuple[Cell, str, dict[str, float]]] = [
        (_name(one), namespace_text(one.namespace), one.counts) for one in found.agents[:most]
    ]
    named += [(styled("(all)", "bold"), "", found.total)] if found.agents[1:] else []
    total = found.total

    def table(figures: dict[str, Callable[[dict[str, float]], str]]) -> None:
        columns = Column("AGENT", cut=True), Column("NAMESPACE", cut=True), *(Column(x, right=True) for x in figures)
        screen.table(columns, [(name, where, *(show(own) for show in figures.values())) for name, where, own in named])

    def count(name: str) -> Callable[[dict[str, float]], str]:
        return lambda counts: f"{counts[name]:,}"

    table(
        {
            "RUNS": count("runs"),
            "STEPS": count("steps"),
            "COST": lambda counts: _cost(counts, "cost"),
            "FRUITLESS STEPS": count("fruitless_steps"),
            "THEIR COST": lambda counts: _cost(counts, "fruitless_cost"),
        }
    )
    screen.line()
    withheld = {"WITHHELD": count("withheld_stops")} if total["withheld_stops"] else {}
    table(
        {
            "NUDGES": count("nudges"),
            "RECOVERED": count("recoveries"),
            "ANSWERS": count("answers"),
            "STOPS": count("stops"),
            **withheld,
            "FALSE ALARMS": count("false_alarms"),
        }
    )
    uncosted, unread = int(total["uncosted_steps"]), int(total["unread_nudges"])
    notes = {
        f"{counted(len(found.agents) - most, 'more agent')} in the total; --limit 0 shows all.": found.agents[most:],
        "(others) had no room in the ledger, and may hold some runs of the agents above.": any(
            one.agent is None for one in found.agents
        ),
        f"The cost lacks {counted(uncosted, 'step')} with no tokens or no price; see `halfhalt status`.": uncosted,
        f"{counted(unread, 'nudge')} reached an agent and not its model.": unread,
        "WITHHELD are the runs that would have been stopped, but for the mode or the holdout.": withheld,
    }
    for number, note in enumerate(note for note, applies in notes.items() if applies):
        if not number:
            screen.line()
        screen.wrapped("", styled(note, "dim"))


def _name(one: AgentReport) -> str:
    return "(others)" if one.agent is None else one.agent or "(unnamed)"


def _cost(counts: dict[str, float], name: str) -> str:
    """A cost that is not known must not read as none."""
    if counts["steps"] and not counts["cost"] and (counts["uncosted_steps"] or not counts["tokens"]):
        return "unknown"
    return _dollars(counts[name]) + "+" * bool(counts["uncosted_steps"])


def _dollars(amount: float, sign: str = "") -> str:
    return ("-" if amount < 0 else sign) + describe("cost", abs(amount))


def _comparison(screen: Screen, one: AgentReport, comparison: Comparison) -> None:
    def row(title: str, measure: Measure, show: Callable[[float, str], str]) -> list[Cell]:
        means = ["" if mean is None else show(mean, "") for mean in (measure.guarded, measure.control)]
        verdict = _VERDICTS.get(measure.verdict) or styled(f"{measure.verdict} when guarded", "bold")
        if measure.difference is None or measure.interval is None:
            return [title, *means, "", verdict]
        low, high = (show(end, "+") for end in measure.interval)
        return [title, *means, f"{show(measure.difference, '+')} ({low} to {high})", verdict]

    rows: list[list[Cell]] = [
        ["runs", f"{comparison.guarded_runs:,}", f"{comparison.control_runs:,}", "", ""],
        row("completed", comparison.completion, lambda share, sign: f"{share:{sign}.1%}"),
        row("steps a run", comparison.steps, lambda steps, sign: f"{steps:{sign},.1f}"),
        row("cost a run", comparison.cost, _dollars),
    ]
    screen.line()
    screen.line(styled(" in ".join(filter(None, (_name(one), namespace_text(one.namespace)))), "bold"))
    columns = Column(""), Column("GUARDED", right=True), Column("CONTROL", right=True), Column("DIFFERENCE")
    screen.table(columns, rows, details=" ")
    if comparison.steps.verdict == "too_few":
        needs = f"{LEAST_RUNS} guarded runs and about {comparison.control_runs_needed:,} control runs"
        screen.wrapped("", styled(f"To compare steps and cost takes {needs}.", "dim"))
