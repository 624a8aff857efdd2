"""What the decorators read from a tool's function, which may also be a method, a partial or a callable object."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_NAME = "_halfhalt_name"


class Function:
    def __init__(self, fn: Callable[..., Any], name: str | None) -> None:
        if not callable(fn):
            hint = f"to name the tool, write name={fn!r}" if isinstance(fn, str) else "put them below other decorators"
            raise TypeError(f"halfhalt.tool and halfhalt.guard take a function, not a {type(fn).__name__}; {hint}")
        self._fn = inner = fn
        while isinstance(inner, functools.partial):
            inner = inner.func
        self._code = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
        named = fn if hasattr(fn, "__name__") else inner
        self._own_name: str = getattr(named, "__name__", type(inner).__name__)
        self._doc = named.__doc__ or self._code.__doc__
        given = getattr(fn, _NAME, None)
        self.name: str = name or (given if isinstance(given, str) else self._own_name)
        self._given_name = None if self.name == self._own_name else self.name
        self.package = (getattr(self._code, "__module__", None) or "").partition(".")[0]
        try:
            self.signature: inspect.Signature | None = inspect.signature(fn)
        except (TypeError, ValueError):
            self.signature = None
        parameters = self.signature.parameters.values() if self.signature else ()
        self._positions = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """By name, so that `f(1)` and `f(x=1)` are the same call."""
        positions = self._positions
        named = {key: value for key, value in zip(positions, args, strict=False) if key not in ("self", "cls")}
        if len(args) > len(positions):
            named["*"] = args[len(positions) :]
        return named | kwargs

    def wrap(self, plain: T, coroutine: T, generator: T, async_generator: T) -> T:
        """The wrapper of this function's kind, made to look like it to whatever builds a schema."""
        kinds = (
            (inspect.iscoroutinefunction, coroutine),
            (inspect.isgeneratorfunction, generator),
            (inspect.isasyncgenfunction, async_generator),
        )
        wrapper: Any = next((one for is_kind, one in kinds if is_kind(self._fn) or is_kind(self._code)), plain)
        functools.update_wrapper(wrapper, self._fn)
        if self._code is not self._fn and self.signature and not hasattr(self._fn, "__wrapped__"):
            # Annotations that are strings are looked up in the module of the function at the end of `__wrapped__`.
            functools.update_wrapper(wrapper, self._code, updated=())
            wrapper.__name__, wrapper.__doc__, wrapper.__signature__ = self._own_name, self._doc, self.signature
            kept = {*self.signature.parameters, "return"}
            wrapper.__annotations__ = {key: hint for key, hint in wrapper.__annotations__.items() if key in kept}
        setattr(wrapper, _NAME, self._given_name)
        return wrapper  # type: ignore[no-any-return]
