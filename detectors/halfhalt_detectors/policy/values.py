"""Checks a policy's keys and values against the Structs that they fill, and says what was meant."""

import difflib
import json
from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, inspect

from halfhalt_detectors.settings import Duration, Share

_LARGEST = 2**53  # anything more would not survive the wire
_OTHER_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


class BadValue(ValueError):
    """A key has a bad value. The message is written to follow the key's name."""


@cache
def fields(shape: type[Struct]) -> dict[str, tuple[str, Any, inspect.Type]]:
    """Each field's name in the file, its annotation and its description, by its name in lower case."""
    return {
        field.encode_name.lower(): (field.encode_name, field.type, inspect.type_info(field.type))
        for field in msgspec.structs.fields(shape)
        if not field.encode_name.startswith("_")  # the policy works those out
    }


def closest(word: str, choices: Iterable[str]) -> str | None:
    choices = list(choices)
    word = word[:80].lower().replace("-", "_")
    # `max_steps` is not spelt much like `steps`, but it is what was meant.
    containing = [choice for choice in choices if {choice, choice[:-1]} & {*word.split("_"), word[:-1]}]
    return next(iter(difflib.get_close_matches(word, choices, n=1, cutoff=0.75) or containing), None)


def convert(value: Any, annotation: Any) -> Any:
    return msgspec.convert(value, annotation, dec_hook=_parsed)


def checked(value: Any, annotation: Any, kind: inspect.Type) -> Any:
    """`value` with its words in the letter case of their enums. Raises BadValue."""
    value = _tidy(value, kind)
    try:
        convert(value, annotation)
    except msgspec.ValidationError as error:
        expected = _describe(kind)
        problem = f"must be {expected}, not {show(value)}" if expected else f"is not valid: {error}"
        raise BadValue(problem + _suggestion(value, annotation)) from None
    return value


def show(value: Any) -> str:
    text = "a table" if isinstance(value, dict) else json.dumps(value, default=str)
    return text if len(text) <= 60 else f"{text[:60]}…"


def _parsed(annotation: Any, value: Any) -> Any:
    if annotation not in (Duration, Share):
        raise TypeError(f"a setting cannot have the type {annotation.__name__}")
    return annotation.parse(value)


def _options(kind: inspect.Type) -> list[inspect.Type]:
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    return [option for option in options if not isinstance(option, inspect.NoneType)]


def _tidy(value: Any, kind: inspect.Type) -> Any:
    if isinstance(value, int | float) and not abs(value) < _LARGEST:
        raise BadValue("must be a finite number of at most 15 digits")
    for option in _options(kind):
        if isinstance(option, inspect.CollectionType) and isinstance(value, list):
            return [_tidy(item, option.item_type) for item in value]
        if isinstance(option, inspect.LiteralType) and isinstance(value, str):
            words = {word.lower(): word for word in option.values if isinstance(word, str)}
            if value.strip().lower() in words:
                return words[value.strip().lower()]
            if meant := closest(value, words):
                raise BadValue(f"cannot be {show(value)}; did you mean {show(words[meant])}?")
    return value


def _suggestion(value: Any, annotation: Any) -> str:
    guesses: list[Any] = [[value]]
    if isinstance(value, str):
        guesses += [_OTHER_WORDS.get(value.lower()), [word.strip().lower() for word in value.split(",")]]
        digits = value.strip(" $").replace("_", "")
        if digits.replace(".", "", 1).isdecimal() and len(digits) < 16:
            guesses.insert(0, float(digits) if "." in digits else int(digits))
    elif isinstance(value, float) and value.is_integer():
        guesses.insert(0, int(value))
    for guess in guesses:
        try:
            if guess is not None:
                convert(guess, annotation)
                return f"; did you mean {show(guess)}?"
        except msgspec.ValidationError:
            continue
    return ""


def _describe(kind: inspect.Type) -> str | None:
    if isinstance(kind, inspect.UnionType):
        parts = [_describe(option) for option in _options(kind)]
        return " or ".join(filter(None, parts)) if all(parts) else None
    if isinstance(kind, inspect.LiteralType):
        return ("one of " if len(kind.values) > 1 else "") + ", ".join(map(show, kind.values))
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        bounds = (("above", kind.gt), ("of at least", kind.ge), ("below", kind.lt), ("of at most", kind.le))
        limits = " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)
        return f"{'a whole number' if isinstance(kind, inspect.IntType) else 'a number'} {limits}".strip()
    if isinstance(kind, inspect.CollectionType) and (item := _describe(kind.item_type)):
        sizes = (("at least", kind.min_length), ("at most", kind.max_length))
        size = " and ".join(f"{words} {length}" for words, length in sizes if length)
        return f"a list of {size}, each {item}" if size else f"a list, each item {item}"
    if isinstance(kind, inspect.CustomType) and kind.cls is Duration:
        return 'a duration above zero, such as "30s", "5m" or "1h30m"'
    if isinstance(kind, inspect.CustomType) and kind.cls is Share:
        return 'a share from "0%" to "100%", in quotes'
    if isinstance(kind, inspect.StrType) and kind == inspect.StrType():
        return "text in quotes"
    return "true or false" if isinstance(kind, inspect.BoolType) else None
