"""Steps, tokens, dollars and seconds in words."""

from halfhalt_detectors.settings import describe_seconds
from halfhalt_protocol.log import Amounts

NOTHING = Amounts()


def describe(kind: str, amount: float) -> str:
    if kind == "cost":
        return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.6f}".rstrip("0")
    if kind == "time":
        return describe_seconds(amount)
    return f"{amount:,.0f} {kind.removesuffix('s') if round(amount) == 1 else kind}"
