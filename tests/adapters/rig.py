"""The conformance suite's rig, for one framework's own tests."""

from dataclasses import dataclass, field

import pytest

from halfhalt.testing import conformance
from halfhalt.testing.conformance import Rig

GIVEN, MADE = conformance.INPUT_TOKENS, conformance.OUTPUT_TOKENS
READ, WRITTEN, REASONED = conformance.CACHED_TOKENS, conformance.CACHE_WRITE_TOKENS, conformance.REASONING_TOKENS


@dataclass
class Page:
    """A result for frameworks that give the model its `str`."""

    text: str
    handle: str = field(repr=False)


def rig_in(harness, *modes):
    """Makes the `rig` fixture."""

    @pytest.fixture(params=modes)
    def rig(request, events):
        rig = Rig(harness, request.param, events)
        yield rig
        rig.check_pairs()

    return rig


def only(*modes):
    """Narrows a test that uses `rig_in`."""
    return pytest.mark.parametrize("rig", modes, indirect=True)
