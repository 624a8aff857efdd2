"""The conformance suite, on an adapter that needs no framework; and what all adapters share."""

import ast
import copy
import pickle
import subprocess
import sys
import time
import weakref
from pathlib import Path

import pytest
import wrapt

import halfhalt
import halfhalt.adapters
from halfhalt import ExecutionEnded, ExecutionStarted, ToolFailed, Waiting
from halfhalt.adapters import Attachment, _approvals, as_printed, patch
from halfhalt.testing.conformance import Conformance
from tests.adapters.harnesses import plain
from tests.emitter.helpers import of

ADAPTERS = Path(halfhalt.adapters.__file__).parent


class TestPlain(Conformance):
    harness = plain.harness


def test_the_suite_runs_outside_the_project_with_no_plugin_and_can_fail(tmp_path, monkeypatch):
    source = Path(plain.__file__).read_text()
    (tmp_path / "mine.py").write_text(source.replace("return refusal_text(refusal)", "return 'no reason given'"))
    (tmp_path / "test_mine.py").write_text(
        "from halfhalt.testing.conformance import Conformance\nimport mine\n\n"
        "class TestMine(Conformance):\n    harness = mine.harness\n"
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-W", "error", "-k", "come_in_order or hook_may_refuse"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "1 failed, 1 passed" in report
    assert "assert 'not on Sundays' in 'no reason given'" in report


def test_the_other_testing_tools_need_no_pytest():
    subprocess.run(
        [sys.executable, "-c", "import sys, halfhalt.testing; assert 'pytest' not in sys.modules"], check=True
    )


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)


def test_adapters_use_public_names_alone():
    adapters = [ADAPTERS / name for name in (*halfhalt._api.instrument.FRAMEWORKS, "stamina", "tenacity")]
    for adapter in [*adapters, Path(plain.__file__).with_suffix("")]:
        names = [
            name for path in [*adapter.glob("*.py")] or [adapter.with_suffix(".py")] for name in imported_names(path)
        ]
        ours = [name for name in names if name.startswith("halfhalt")]
        own = f"halfhalt.adapters.{adapter.name}."
        assert ours
        assert [name for name in ours if "._" in name and not name.startswith(own)] == []


def test_instrument_says_when_it_finds_nothing(monkeypatch, caplog):
    monkeypatch.setattr(halfhalt._api.instrument, "FRAMEWORKS", {"absent": "no_such_framework.agents"})
    with pytest.raises(halfhalt.CannotAttach, match="no framework"):
        halfhalt.instrument(strict=True)
    with pytest.raises(TypeError, match=r"halfhalt\.Client"):
        halfhalt.instrument(client="nats://127.0.0.1:1")

    assert halfhalt.adapters.attachment_of(object(), "any") is None
    assert halfhalt.instrument() == []
    assert "no framework" in caplog.text


class Greeter:
    def __init__(self, name):
        self.name = name

    def greet(self, ending="."):
        return f"hello {self.name}{ending}"

    def wave(self):
        return f"wave {self.name}"


def loudly(original, instance, *args, **kwargs):
    return original(*args, **kwargs).upper()


def test_a_patched_method_is_still_a_method():
    class Shy(Greeter):
        def greet(self):
            return super().greet("?")

    patch(Greeter, "greet", loudly)
    greeter = Greeter("ann")
    for greet in (
        pickle.loads(pickle.dumps(greeter.greet)),
        copy.deepcopy(greeter.greet),
        weakref.WeakMethod(greeter.greet)(),
    ):
        assert greet(ending="!") == "HELLO ANN!"
    assert (Greeter.greet(greeter), Greeter.greet(self=greeter), Shy("bo").greet()) == ("HELLO ANN.",) * 2 + (
        "HELLO BO?",
    )


def test_an_object_with_a_patch_of_its_own_can_be_copied():
    patch(greeter := Greeter("ann"), "wave", loudly)
    for twin in (copy.deepcopy(greeter), pickle.loads(pickle.dumps(greeter))):
        twin.name = "bo"
        assert (greeter.wave(), twin.wave()) == ("WAVE ANN", "wave bo")


def test_a_patch_under_another_librarys_is_not_made_twice():
    class Counter:
        def count(self):
            return 0

    for _ in range(2):
        patch(Counter, "count", lambda original, counter: original() + 1)
        wrapt.wrap_function_wrapper(Counter, "count", lambda original, counter, args, kwargs: original() + 10)
    assert Counter().count() == 21


def test_an_object_is_reported_as_text_only_if_that_hides_a_field():
    class Shown(Greeter):
        def __repr__(self):
            return f"Shown(name={self.name!r})"

    shown, hiding = Shown("ann"), Shown("ann")
    hiding.handle = 7
    assert [as_printed(result) for result in (shown, hiding, {"a": 1})] == [shown, "Shown(name='ann')", {"a": 1}]


def hand_back(attachment, id, key="thread"):
    with attachment.execution(resumes=key) as run:
        run.expect(id, "search", {})
        run.resume_key = key
        run.wait_for_person(id)
    return run


def test_a_run_that_is_kept_open_for_a_program_ends_when_none_answers(events, monkeypatch):
    monkeypatch.setattr(_approvals, "QUICKEST_PERSON", 60)
    attachment = Attachment("a")
    first, second = hand_back(attachment, "c1"), hand_back(attachment, "c2")
    assert (first.ended, second.ended) == (True, False)
    with attachment.execution(resumes="thread") as third:
        monkeypatch.setattr(_approvals, "QUICKEST_PERSON", 0.05)
        third.expect("c3", "search", {})
        third.resume_key = "thread"
        third.wait_for_person("c3")
    deadline = time.monotonic() + 30
    while len(of(events, ExecutionEnded)) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)

    assert third is second
    assert [event.status for event in of(events, ExecutionEnded)] == ["completed"] * 2
    assert [event.tool_call_id for event in of(events, ToolFailed)] == ["c1", "c3"]
    assert len(of(events, Waiting)) == 2


def test_a_resume_under_another_key_agent_or_parent_is_a_new_run(events, monkeypatch):
    monkeypatch.setattr(_approvals, "QUICKEST_PERSON", 60)
    attachment = Attachment("c")
    hand_back(attachment, "c1")
    kept = hand_back(attachment, "c2")
    assert hand_back(attachment, "c3", key="other").ended
    assert hand_back(Attachment("b"), "c4").ended
    with halfhalt.execution("request"):
        assert hand_back(attachment, "c5").ended

    attachment.cancel("enough")
    with pytest.raises(halfhalt.ExecutionCancelled, match="enough"), attachment.execution(resumes="thread"):
        pass
    assert kept.ended
    assert len(of(events, ExecutionStarted)) == len(of(events, ExecutionEnded)) == 6
