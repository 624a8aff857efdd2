"""Makes the cases into a pytest class."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from halfhalt.testing import capture, isolated
from halfhalt.testing.conformance import _attaching, _commands, _events, _live, _loops, _replies, _stops
from halfhalt.testing.conformance._harness import ABILITIES, MODES, Harness
from halfhalt.testing.conformance._rig import Rig

_LONGEST_CASE = 300


class Conformance:
    """Subclass this under a name that begins with `Test`, and set `harness`. Each case runs in each of its modes."""

    harness: Harness

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "mode" not in metafunc.fixturenames:
            return
        case, cannot = metafunc.function, self.harness.cannot
        modes = [mode for mode in getattr(case, "modes", MODES) if mode in self.harness.modes]
        lacking = [ability for ability in getattr(case, "needs", ()) if ability not in self.harness.can]
        if "cut" in getattr(case, "needs", ()):  # a framework with no streaming mode may have providers that stream
            modes = [mode for mode in modes if "stream" in mode] or modes
        params = []
        for mode in modes[: getattr(case, "most", None)]:
            reason = cannot.get(case.__name__) or cannot.get(f"{case.__name__}[{mode}]")
            reason = reason or (f"the harness's `can` lacks {lacking[0]!r}" if lacking else None)
            params.append(pytest.param(mode, marks=[pytest.mark.skip(reason=reason)] if reason else []))
        metafunc.parametrize("mode", params)

    @pytest.fixture
    def swallowed(self) -> Iterator[list[BaseException]]:
        with isolated() as errors:
            yield errors

    @pytest.fixture
    def rig(self, mode: str, swallowed: list[BaseException]) -> Iterator[Rig]:
        with capture() as events:
            yield (rig := Rig(self.harness, mode, events))
        rig.check_pairs()

    def test_the_harness_names_real_cases_and_modes(self) -> None:
        assert self.harness.modes and set(self.harness.modes) <= set(MODES)
        assert set(self.harness.can) <= set(ABILITIES)
        assert [case for case in self.harness.cannot if not hasattr(self, case.partition("[")[0])] == []


def _on_a_new_loop(case: Callable[..., Any]) -> Callable[..., None]:
    @functools.wraps(case)
    def run(**fixtures: Any) -> None:
        asyncio.run(asyncio.wait_for(case(**fixtures), _LONGEST_CASE))

    return run


for _module in (_events, _commands, _replies, _stops, _loops, _live, _attaching):
    for _name, _case in vars(_module).items():
        if _name.startswith("test_"):
            setattr(Conformance, _name, staticmethod(_on_a_new_loop(_case)))
