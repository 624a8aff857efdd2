"""Formats steps, tokens, dollars and seconds for messages."""

from halfhalt_detectors.settings import describe_seconds
from halfhalt_protocol.log import Amounts

NOTHING = Amounts()


def describe(kind: str, amount: float) -> str:
    if kind == "cost":
        if amount >= 0.1:
            return f"${amount:,.2f}"
        return f"${float(f'{amount:.3g}'):.6f}".rstrip("0").ljust(len("$0.00"), "0")
    if kind == "time":
        return describe_seconds(amount)
    return f"{amount:,.0f} {kind.removesuffix('s') if round(amount) == 1 else kind}"
