"""What processors tell agents to do."""

from collections.abc import Container

from msgspec import Struct

from halfhalt_protocol.findings import AnyFinding, Evidence

ACTIONS = ("nudge", "block", "throttle", "interrupt", "pause", "resume", "wrap_up", "cancel", "release")
HOLDS = ("block", "throttle", "pause")
"""They last for a time, and can be released."""
STOPS = ("wrap_up", "cancel")
"""They end a run. A wrap-up gives it one last step first."""
INHERITED = ("pause", *STOPS)
"""They reach a run's descendants too."""


class Target(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Whom a command is for. Every field that is set must match; with none it is the whole namespace."""

    execution_id: str | None = None
    agent: str | None = None
    dependency: str | None = None

    def resumes(self, paused: "Target", execution_ids: Container[str | None]) -> bool:
        """Whether a resume for this target, which names these executions, lifts a pause that was given to `paused`."""
        return self in (paused, Target()) or paused.execution_id in execution_ids


class Command(Struct, kw_only=True, omit_defaults=True):
    """An instruction. An agent applies it once for each pair of `id` and `target.execution_id`.

    nudge, interrupt and the stops reach an agent with an execution in their target. block, throttle and pause may come
    without one, and then hold for every matching execution of the process, also for those that start later.
    """

    id: str
    action: str
    target: Target = Target()
    reason: str = ""
    issuer: str = ""
    """A person, or `detector:<name>`."""
    duration: float | None = None
    """Seconds that remain of a block, throttle or pause."""
    text: str = ""
    """For the model: the nudge, or why a call is refused or interrupted."""
    calls: list[Evidence] = []
    """What to block or interrupt."""
    step: int | None = None
    """The step whose reply an interrupt cuts, in place of calls; or a wrap-up's final step, if not the next."""
    rate: float | None = None
    """A throttle's calls per second. Without it the throttle is a cool-down: nothing passes until it ends."""
    jitter: float = 0.0
    """Each waiter stays up to this many seconds past a cool-down, so that they do not return together."""
    releases: str | None = None
    """The id of the command that a release lifts."""
    inherited: bool = False
    """Of a resume: it was given to an ancestor, so a pause that the run has put on itself stays."""
    within: float | None = None
    """Seconds that a wrap-up allows for the work under way, and again for the final step."""
    follows: str | None = None
    """Of a cancel: the id of the wrap-up that did not end the run."""
    finding_id: str | None = None
    as_of: float | None = None
    """When the evidence ended, on the agent's own monotonic clock. It lets the agent tell that a verdict is stale."""
    stamp: str = ""
    """Of an operator's command: it tells apart those that got the same id before and after a loss of the store."""


def stamped_id(command: Command) -> str:
    """The id under which a command is delivered."""
    return f"{command.id}@{command.stamp}" if command.stamp else command.id


class Delivery(Struct, kw_only=True, omit_defaults=True):
    """A command or a finding on its way to one process. It is sent again until a receipt is published to `reply`."""

    v: int
    reply: str
    command: Command | None = None
    finding: AnyFinding | None = None
    interim: bool = False
    """The sender takes an `accepted` receipt, and a second one when the command has had its effect, or never will."""
    joined: bool = False
    """The answer to a `joining` heartbeat, after the commands that it asked for. It is sent once, with no receipt."""
