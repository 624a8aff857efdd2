"""Prometheus metrics. No label takes a value that an agent chose, so their number is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from halfhalt_detectors.respond.holdout import CONTROL, GUARDED
from halfhalt_processor.ledger import Row

# By the ledger's field: the metric's name, and its meaning.
_COUNTS = {
    "runs": ("runs", "Runs that began."),
    "steps": ("steps", "Steps that began."),
    "tokens": ("tokens", "Tokens of input and output."),
    "cost": ("cost_dollars", "What steps cost."),
    "uncosted_steps": ("uncosted_steps", "Steps with no tokens or no price."),
    "fruitless_steps": ("fruitless_steps", "Steps that brought nothing new."),
    "fruitless_cost": ("fruitless_cost_dollars", "What those steps cost."),
    "nudges": ("nudges", "Detectors' nudges that reached an agent."),
    "unread_nudges": ("unread_nudges", "Those of them that no model read."),
    "recoveries": ("recoveries", "Nudges after which the run needed no more."),
    "answers": ("answers", "Nudges that the model answered with INTENDED."),
    "stops": ("stops", "Runs that a detector's wrap-up or cancel ended."),
    "withheld_stops": ("withheld_stops", "Runs that would have been stopped, but for the mode or the holdout."),
    "false_alarms": ("false_alarms", "Runs that were marked with `halfhalt wrong`."),
}
_SAMPLES = {
    "runs": ("holdout_runs", "Trees under a holdout that are over."),
    "completed": ("holdout_completed", "Those of them that completed without a wrap-up."),
    "steps": ("holdout_steps", "Their steps."),
    "cost": ("holdout_cost_dollars", "Their cost."),
}


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.events = self._counter("events", "Events read from the log.")
        self.skipped_messages = self._counter("skipped_messages", "Messages that could not be read.")
        self.skipped_events = self._counter("skipped_events", "Unreadable events in readable messages.")
        self.engine = self._counter("engine", "What the engines counted, such as events_missed.", "count")
        self.findings = self._counter("findings", "Findings recorded.", "detector", "silenced")
        self.commands = self._counter("commands", "Commands issued, or why they were withheld.", "action", "decision")
        self.outcomes = self._counter("command_outcomes", "What came of a command in one process.", "action", "status")
        self.deliveries = self._counter("deliveries", "Messages sent to agents, resends included.")
        self.snapshots = self._counter("snapshots", "Snapshots saved.")
        self.problems = self._counter("problems", "Trouble that the processor met.", "problem")
        self.emitter_dropped = self._counter("emitter_dropped", "Events that emitters say they have dropped.")
        self.webhook_messages = self._counter("webhook_messages", "Attempts to post to the webhook.", "status")
        for status in ("sent", "retried", "failed"):
            self.webhook_messages.labels(status)
        self.commands.labels("cancel", "cap")  # so that an alert sees the first rise
        self.outcomes.labels("cancel", "undelivered")
        self.reaction = Histogram(
            "halfhalt_reaction_seconds",
            "From the event that caused a finding to the receipt of its command, both as the log stored them.",
            ["action"],
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
            registry=self.registry,
        )
        self.ready = self._gauge("ready", "1 if the processor is connected and has caught up on its share.")
        self.partitions = self._gauge("partitions_owned", "Partitions that this processor owns and is watching, of 17.")
        self.lag_messages = self._gauge("lag_messages", "Messages stored and not yet read, in owned partitions.")
        self.lag_seconds = self._gauge("lag_seconds", "The longest that a tick has been waiting to be read back.")
        self.breakers = self._gauge("breakers", "Breakers in each state; 0 but on the owner of `fleet`.", "state")
        self.reloaded = self._gauge("config_last_reload_successful", "0 if the last reload of the policy failed.")
        self.reloaded_at = self._gauge("config_last_reload_success_timestamp_seconds", "When the policy was loaded.")
        self._counts = {field: self._counter(*about) for field, about in _COUNTS.items()}
        samples = {field: self._counter(*about, "group") for field, about in _SAMPLES.items()}
        self._samples = {
            group: {field: counter.labels(group) for field, counter in samples.items()} for group in (GUARDED, CONTROL)
        }

    def count(self, row: Row) -> None:
        """Add what goes into the ledger."""
        for field, counter in self._counts.items():
            if value := getattr(row.counts, field):
                counter.inc(value)
        for group, sample in row.groups.items():
            for field, counter in self._samples[group].items():
                counter.inc(getattr(sample, field))

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"halfhalt_{name}_total", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"halfhalt_{name}", meaning, labels, registry=self.registry)
