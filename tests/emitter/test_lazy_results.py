"""A lazy object passes through a call unevaluated, whichever way it comes and goes."""

import pytest

import halfhalt


class Lazy:
    @property
    def __class__(self):
        pytest.fail("evaluated")

    def __getattr__(self, name):
        pytest.fail(f"asked for {name}")

    def __bool__(self):
        pytest.fail("asked whether it is true")


class Proxy(Lazy):
    """As werkzeug's, it has every special method."""

    __class__ = vars(Lazy)["__class__"]

    def __await__(self):
        pytest.fail("awaited")


@pytest.mark.parametrize("kind", [Lazy, Proxy])
async def test_as_argument_result_error_text_and_a_hooks_return_value(kind):
    lazy = kind()

    def echo(value):
        return value

    async def aecho(value):
        return value

    halfhalt.local()
    halfhalt.on(halfhalt.ExecutionEvent, lambda event: lazy)
    async with halfhalt.execution("a", prompt=lazy) as run:
        with run.step() as step:
            step.record(lazy)
        assert run.call("t", echo, {"value": lazy}) is lazy
        assert await run.acall("t", echo, {"value": lazy}) is lazy
        assert await run.acall("t", aecho, {"value": lazy}) is lazy
        assert halfhalt.tool(echo)(lazy) is lazy
        assert await halfhalt.tool(aecho)(lazy) is lazy
        with run.tool_call("t", lazy, deadline=60) as call:
            run.progress(lazy)
            run.retry(lazy)
            call.record(lazy, error=True)
        with run.waiting(lazy):
            run.user_message(lazy)
        run.record(lazy)
