"""Commands and findings on their way to agents. Each ends with a receipt, or is recorded as undelivered."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_JOINED, MAX_RESENDS, Limits, Quota
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import ReceiptRecord
from halfhalt_protocol.codec import WIRE_VERSION
from halfhalt_protocol.commands import Command, Delivery, stamped_id
from halfhalt_protocol.events import Receipt
from halfhalt_protocol.findings import AnyFinding

UNDELIVERED_AFTER = 30.0
# Until then a late receipt still corrects the record, and a command that is still useful is still sent.
_FORGET_AFTER = 900.0
_SHORT_LIVED = ("nudge", "interrupt", "wrap_up")
_JOINER_WAITS = 5.0  # at the very most

_Key = tuple[str, str, str, str | None]


class Address(Struct, frozen=True, array_like=True):
    """A process, or one execution in it."""

    namespace: str
    emitter: str
    json: bool
    root_id: str | None = None
    execution_id: str | None = None

    @classmethod
    def of(cls, tree: Tree, execution: Execution) -> "Address":
        return cls(tree.namespace, execution.emitter, execution.json, tree.root_id, execution.id)


class Addressed(Struct, frozen=True):
    address: Address
    delivery: Delivery


class Parcel(Struct, kw_only=True, omit_defaults=True):
    address: Address
    id: str
    posted_at: float
    command: Command | None = None
    finding: AnyFinding | None = None
    expires_at: float | None = None
    sending: bool = True
    recorded: bool = False
    accepted: bool = False
    """The agent has the command, and will send a second receipt when it has had its effect, or never will."""
    held: bool = False
    """It lifts one pause of a run that has another."""
    offer: bool = False
    """For a process that has no run here and may have exited. Without a receipt it is soon dropped, unrecorded."""

    @property
    def key(self) -> _Key:
        return self.address.namespace, self.address.emitter, self.id, self.address.execution_id


class Outbox:
    def __init__(self, journal: Journal, limits: Limits, parcels: list[Parcel], runs: RunTable | None = None) -> None:
        self.quota = Quota()
        self._runs = runs
        self._journal = journal
        self._limits = limits
        self._parcels: dict[str, OrderedDict[_Key, Parcel]] = {}
        self._new: dict[_Key, Parcel] = {}
        self._evicted: list[Parcel] = []
        self._joiners: deque[tuple[Address, float]] = deque(maxlen=MAX_JOINED)
        self._resends = 0
        for parcel in parcels:
            self._add(parcel)

    def __iter__(self) -> Iterator[Parcel]:
        return chain.from_iterable(own.values() for own in self._parcels.values())

    def post_command(
        self,
        address: Address,
        command: Command,
        expires_at: float | None = None,
        offer: bool = False,
        held: bool = False,
    ) -> None:
        if address.execution_id not in (None, command.target.execution_id):
            # This is a copy for a descendant, and `as_of` and `step` refer to the original execution.
            target = replace(command.target, execution_id=address.execution_id, agent=None)
            command = replace(command, target=target, as_of=None, step=None)
        elif address.execution_id and command.target.agent:
            # The agent hands a pause on to children, whose names would not match.
            command = replace(command, target=replace(command.target, agent=None))
        twin = self._find((address.namespace, address.emitter, command.id, address.execution_id))
        if command.releases and twin and twin.command and twin.command.releases != command.releases:
            # One resume lifts several pauses here. A receipt names only an id, so each needs its own.
            command = replace(command, id=f"{command.id}-{command.releases.partition('@')[0]}")
        now = self._journal.now
        self._post(
            Parcel(
                address=address,
                id=command.id,
                posted_at=now,
                command=command,
                expires_at=expires_at,
                offer=offer,
                held=held,
            )
        )

    def record_held(self, address: Address, resume: Command) -> None:
        """A resume has met a run that stays paused. Unless a release is on its way there, nothing need be sent."""
        parcel = Parcel(address=address, id=resume.id, posted_at=self._journal.now, command=resume)
        if self._find(parcel.key) is None:
            self._record(parcel, "held")

    def record_stale(self, address: Address, release: Command) -> None:
        """Answer for a run that has ended, so that the release does not seem to wait for a receipt."""
        self._record(Parcel(address=address, id=release.id, posted_at=self._journal.now, command=release), "stale")

    def post_joined(self, address: Address) -> None:
        """Tell a joining process that it now has all the commands in force. This is sent once, after those commands."""
        self._joiners.append((address, self._journal.now))

    def post_finding(self, address: Address, finding: AnyFinding) -> None:
        self._post(Parcel(address=address, id=finding.id, posted_at=self._journal.now, finding=finding))

    def withdraw(self, address: Address, command_id: str) -> None:
        parcel = self._find((address.namespace, address.emitter, command_id, address.execution_id))
        if parcel and parcel.sending:
            parcel.sending = False
            self._close(parcel, "withdrawn")

    def answer(self, namespace: str, emitter: str, receipt: Receipt) -> Parcel | None:
        """Take a receipt. Returns its parcel, unless that receipt has come before."""
        id, _, stamp = receipt.id.partition("@")
        parcel = self._find((namespace, emitter, id, receipt.execution_id))
        if parcel and parcel.command and parcel.command.stamp not in ("", stamp):
            return None  # it answers an earlier command with that id
        if parcel is None or (receipt.status == "accepted" and parcel.accepted):
            return None
        parcel.sending = False
        if receipt.status == "accepted":
            parcel.accepted = parcel.recorded = True
        else:
            self._remove(parcel)
        self._record(parcel, "held" if parcel.held and receipt.status == "applied" else receipt.status)
        return parcel

    def sweep(self, awake_since: float) -> list[Parcel]:
        """Record overdue parcels as undelivered. Returns those that will no longer be sent."""
        now = self._journal.now
        given_up = []
        for parcel in list(self):
            waited = now - max(parcel.posted_at, awake_since)
            if parcel.offer and waited > UNDELIVERED_AFTER:
                self._remove(parcel)
                given_up.append(parcel)
                continue
            over = waited > _FORGET_AFTER or (parcel.expires_at is not None and now >= parcel.expires_at)
            if over or waited > UNDELIVERED_AFTER:
                self._close(parcel, "undelivered")
                if parcel.sending and (over or parcel.command is None or parcel.command.action in _SHORT_LIVED):
                    parcel.sending = False
                    given_up.append(parcel)
            if waited > _FORGET_AFTER or (parcel.command is None and not parcel.sending):
                self._remove(parcel)
        return given_up

    def take_evicted(self) -> list[Parcel]:
        """The parcels that were given up to make room. Snapshots lack them, so take them after each entry."""
        evicted, self._evicted = self._evicted, []
        return evicted

    def deliveries(self, resend: bool) -> list[Addressed]:
        parcels = self._due() if resend else list(self._new.values())
        self._new = {}
        now = self._journal.now
        due = [self._address(p) for p in parcels if p.sending and (p.expires_at is None or p.expires_at > now)]
        while self._joiners:
            address, asked_at = self._joiners.popleft()
            if now - asked_at < _JOINER_WAITS:
                due.append(Addressed(address, Delivery(v=WIRE_VERSION, reply=self._reply(address), joined=True)))
        return due

    def _due(self) -> list[Parcel]:
        """The parcels to send.

        A namespace with many unanswered ones has them sent in rounds, so it cannot fill every tick.
        """
        self._resends += 1
        due = []
        for own in self._parcels.values():
            sending = [(key, parcel) for key, parcel in own.items() if parcel.sending]
            rounds = -(-len(sending) // MAX_RESENDS)
            due += [p for n, (key, p) in enumerate(sending) if key in self._new or (n - self._resends) % rounds == 0]
        return due

    def _address(self, parcel: Parcel) -> Addressed:
        address, command = parcel.address, parcel.command
        if command and parcel.expires_at is not None:
            command = replace(command, duration=parcel.expires_at - self._journal.now)
        if command and command.stamp:
            command = replace(command, id=stamped_id(command), stamp="")
        delivery = Delivery(v=WIRE_VERSION, reply=self._reply(address), command=command, finding=parcel.finding)
        delivery.interim = command is not None and (command.action in ("nudge", "wrap_up") or command.step is not None)
        return Addressed(address, delivery)

    def _reply(self, address: Address) -> str:
        if address.root_id is None:
            return subjects.process_events(address.namespace, self._journal.partition)
        return subjects.events(address.namespace, address.root_id)

    def _find(self, key: _Key) -> Parcel | None:
        own = self._parcels.get(key[0])
        return own.get(key) if own else None

    def _post(self, parcel: Parcel) -> None:
        if twin := self._find(parcel.key):
            if twin.sending:
                twin.offer &= parcel.offer
                if parcel.command and parcel.command.stamp:
                    twin.command = parcel.command
                if parcel.offer:  # the process has connected again, and must not wait for the next resend
                    self._new[twin.key] = twin
                return
            self._remove(twin)
        payer = self.quota.payer(parcel.address.namespace, self._limits.deliveries)
        if payer and (own := self._parcels.get(payer)):
            oldest = next(iter(own.values()))
            self._remove(oldest)
            self._close(oldest, "undelivered")
            self._journal.exceed("deliveries_evicted", payer)
            if oldest.sending:
                self._evicted.append(oldest)
        self._add(parcel)

    def _add(self, parcel: Parcel) -> None:
        key, namespace = parcel.key, parcel.address.namespace
        self._parcels.setdefault(namespace, OrderedDict())[key] = self._new[key] = parcel
        self.quota.add(namespace, 1)

    def _remove(self, parcel: Parcel) -> None:
        key, namespace = parcel.key, parcel.address.namespace
        del self._parcels[namespace][key]
        if not self._parcels[namespace]:
            del self._parcels[namespace]
        self._new.pop(key, None)
        self.quota.add(namespace, -1)

    def _close(self, parcel: Parcel, status: str) -> None:
        if not (parcel.recorded or parcel.offer):
            parcel.recorded = True
            self._record(parcel, status)

    def _record(self, parcel: Parcel, status: str) -> None:
        if parcel.command:
            address = parcel.address
            found = self._runs and self._runs.find(address.namespace, address.root_id, address.execution_id)
            self._journal.record(
                ReceiptRecord(
                    namespace=address.namespace,
                    root_execution_id=address.root_id,
                    command_id=parcel.id,
                    action=parcel.command.action,
                    emitter=address.emitter,
                    execution_id=address.execution_id,
                    agent=found[1].agent if found else "",
                    status=status,
                )
            )
