"""A detector that the test steers, so that tests of the engine do not depend on how the real ones are tuned."""

from msgspec import Struct

from halfhalt_detectors import Detector, Recovered, Settings
from halfhalt_detectors.policy.registry import BUILT_IN
from halfhalt_detectors.settings import Rung
from halfhalt_protocol.events import ToolCompleted
from halfhalt_protocol.findings import Evidence, Finding
from tests.support.script import World


class AlarmSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("nudge", "block", "cancel")


class AlarmWindow(Struct):
    count: int = 0


class Alarm(Detector):
    """Each call of `bad` is a finding of the top severity. `good` is recovery, and `bug` raises."""

    name = "alarm"
    events = (ToolCompleted,)
    settings = AlarmSettings
    window = AlarmWindow

    def observe(self, event, window, settings, context):
        if event.tool_name == "bug":
            raise RuntimeError("a detector's bug")
        if event.tool_name == "good":
            return [Recovered()]
        window.count += 1
        evidence = [Evidence(tool_name="bad", tool_call_id=event.tool_call_id, args=7)]
        return [Finding(kind="bad", message="Bad.", severity=9, score=window.count, evidence=evidence, tool_name="bad")]


def alarmed(policy="", **options):
    quiet = tuple(detector for detector in BUILT_IN if detector.name != "loop")
    return World(policy, detectors=(*quiet, Alarm()), **options)


def misbehave(run, turns):
    for _ in range(turns):
        run.turn("bad")
