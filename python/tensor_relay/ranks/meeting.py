"""Decides whom this rank dials and whom it admits, from connecting until it closes."""

import asyncio
import contextlib
import itertools
import logging
import socket
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass

from tensor_relay.channel import providers
from tensor_relay.engine import net, wire
from tensor_relay.engine.channel import Opener
from tensor_relay.engine.forks import PrivateSocket
from tensor_relay.engine.handshake import authenticate
from tensor_relay.engine.handshake.authenticate import DeclinedError, Greeting, Hello, UnprovenError
from tensor_relay.engine.handshake.conversation import Conversation, Fields
from tensor_relay.engine.handshake.negotiate import negotiate
from tensor_relay.engine.handshake.trial import Trial, UnavailableError
from tensor_relay.engine.link import Link
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.peer import Peer
from tensor_relay.engine.pipes import Lane, RingPipe, SocketPipe
from tensor_relay.engine.warm_up import warm_up
from tensor_relay.errors import (
    MismatchError,
    NativeError,
    ProtocolError,
    RejectedError,
    RelayError,
    check,
)
from tensor_relay.ranks import store
from tensor_relay.ranks.admission import Admission, label
from tensor_relay.ranks.settings import Settings
from tensor_relay.ranks.site import Site
from tensor_relay.ranks.store import Store, StoreServer
from tensor_relay.ranks.topology import Card, Claim, Listing

_LOG = logging.getLogger("tensor_relay")
_HELLO_LIMIT = 10.0
_MAX_UNPROVEN = 256
_EAGER_REDIALS = 300
_IDLE_REDIAL = 10.0
_PROBE_LIMIT = 2.0
_REREAD_DELAY = 0.5


@dataclass
class _Member:
    """What this rank knows of another."""

    rank: int
    met: bool = False
    problem: str = ""
    # Says that a start of it had another secret, which outlasts that start's exit.
    wrong_secret: str = ""
    card: Card | None = None
    was_here_first: bool = False
    dialler: asyncio.Task[None] | None = None
    dialling: bool = False
    linking: bool = False
    link: Link | None = None
    epoch: int = 0
    # Another start of the rank that called while `link` was up, and how much that had heard.
    rival: tuple[Card, int] | None = None

    def describe(self) -> str:
        obstacle = self.wrong_secret or self.problem
        return f"rank {self.rank} has not joined" + (f": {obstacle}" if obstacle else "")

    def is_taken(self) -> bool:
        return self.linking or (self.link is not None and self.link.down is None)


class Meeting:
    """A rank dials every card. If two dial each other, the higher one's call stands."""

    def __init__(
        self,
        settings: Settings,
        memory: Memory,
        new_link: Callable[[Peer, SocketPipe, tuple[Lane, Lane] | None, list[Opener]], Link],
        on_met: Callable[[Admission, Link | None], None],
    ) -> None:
        self._settings = settings
        self._name = settings.engine_id or f"rank-{settings.rank}"
        self._memory = memory
        self._new_link = new_link
        self._on_met = on_met
        self._members = {r: _Member(r) for r in range(settings.world_size) if r != settings.rank}
        self._awaited = self._members.keys() if settings.wait_for is None else settings.wait_for
        self._loop = asyncio.get_running_loop()
        self._all_met: asyncio.Future[None] = self._loop.create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._resources = contextlib.ExitStack()
        self._card: Card | None = None
        self._has_read_cards = False
        self._unproven = 0
        self._last_warning = ""
        self._site = Site(settings)

    async def run(self) -> None:
        """Returns when every awaited rank has been met, and goes on meeting in the background."""
        host, port = self._settings.store_address()
        await self._site.survey()
        if self._settings.hosts_store():
            server = self._resources.enter_context(contextlib.closing(StoreServer()))
            try:
                await server.listen(self._site.store_endpoints())
            except OSError as error:
                raise RejectedError(f"cannot serve a store at {host}:{port}: {error}") from error
        client = self._resources.enter_context(contextlib.closing(await Store.connect(host, port)))
        self._listen(client.local)
        self._spawn(self._keep_published(client))
        await self._all_met

    def describe_missing(self) -> str:
        if self._card is None:
            host, port = self._settings.store_address()
            missing = f"no store answers at {host}:{port}, so rank 0 may not have started"
        else:
            members = [self._members[rank] for rank in self._awaited if not self._members[rank].met]
            missing = "; ".join(member.describe() for member in members[:3])
        return missing + self._site.obstacle()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._resources.close()

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _listen(self, towards_store: net.Endpoint) -> None:
        family, address = self._site.endpoint(towards_store)
        try:
            listener = PrivateSocket.listening(address, family)
        except OSError as error:
            raise RejectedError(f"cannot listen on {address[0]}:{address[1]}: {error}") from error
        self._resources.enter_context(listener)
        bound, port = listener.getsockname()[:2]
        self._card = Site.new_card(bound, port, towards_store)
        self._spawn(self._accept(listener))

    async def _keep_published(self, client: Store) -> None:
        """Publishes this rank's card and reads the others', for each start of the store."""
        while True:
            with contextlib.suppress(*store.FAILURES), contextlib.closing(client):
                holder = await self._publish(client)
                if holder is not None and not self._has_read_cards:
                    names = f"'{holder}' and '{self._name}'"
                    why = f"rank {self._settings.rank} is taken twice, by {names}"
                    return self._give_up(MismatchError(why))
                await self._read_cards(client, self._members.values())
                self._has_read_cards = True
                self._check_all_met()
                while not self._all_met.done():
                    await client.watch(_REREAD_DELAY)
                    await self._publish(client)
                    await self._read_cards(client, [s for s in self._members.values() if not s.met])
                    self._check_all_met()
                while True:
                    await client.watch(self._settings.peer_timeout)
                    await self._publish(client)
            self._on_store_lost()
            await asyncio.sleep(0.1)
            client = await Store.connect(*self._settings.store_address())

    def _on_store_lost(self) -> None:
        """Listings can no longer be read. The store's host may have met every rank, and closed."""
        if self._has_read_cards:
            own = self._listing()
            for member in self._members.values():
                member.met |= own.leaves_out(member.rank, self._settings.world_size)
            self._check_all_met()

    async def _publish(self, client: Store) -> str | None:
        """Leaves the card of a live process, which later ranks need, and returns its name."""
        found = await self._read_listing(client, self._settings.rank)
        if found is not None and found.card == self._card:
            return None
        holder = None if found is None else await self._holder_of(found.card)
        if holder is None:
            for key in self._keys(self._settings.rank):
                await client.set(key, str(self._listing()).encode())
        return holder

    async def _holder_of(self, card: Card) -> str | None:
        """A process that is stopped or cut off does not count, and can be replaced."""
        with contextlib.suppress(OSError, ProtocolError, DeclinedError, MismatchError):
            async with asyncio.timeout(min(_PROBE_LIMIT, self._settings.timeout / 4)):
                with await net.dial(self._site.locate(card)) as connection:
                    hello = await authenticate.probe(Conversation(connection), self._hello(card))
                    rank = Claim.read(hello.fields).rank
                    return hello.name if rank == self._settings.rank else None
        return None

    def _keys(self, rank: int) -> list[str]:
        """With a run's id there is a key under that too, which ranks of that run read first."""
        key, run = f"tensorrelay/{self._settings.name}/{rank}", self._settings.run_id
        return [f"{key}/{run}", key] if run else [key]

    async def _read_listing(self, client: Store, rank: int) -> Listing | None:
        keys = self._keys(rank)
        for key in keys:
            if (text := await client.get_if_present(key)) is not None:
                with contextlib.suppress(ProtocolError):
                    found = Listing.parse(text.decode(errors="replace"))
                    # Only a call can tell whether one outside this run's keys belongs to it.
                    return found if key == keys[0] else Listing(found.card)
        return None

    async def _read_cards(self, client: Store, members: Iterable[_Member]) -> None:
        own, rank, world = self._listing(), self._settings.rank, self._settings.world_size
        for member in members:
            found = await self._read_listing(client, member.rank)
            if found is None:
                continue
            if own.leaves_out(member.rank, world) and found.leaves_out(rank, world):
                member.met = True
                if member.dialler is not None:
                    member.dialler.cancel()
            elif found.card != member.card and not member.is_taken():
                member.card, member.was_here_first = found.card, not self._has_read_cards
                self._redial(member)

    def _listing(self) -> Listing:
        """Every rank calls the store's host, which so stays until each has read the cards."""
        claim = self._claim()
        return Listing(claim.card) if self._settings.hosts_store() else claim.listing()

    def _claim(self) -> Claim:
        assert self._card is not None
        settings = self._settings
        return Claim(settings.rank, settings.world_size, self._card, *settings.topology())

    def _hello(self, target: Card | None = None, lost: int = 0) -> Hello:
        """A dialler's also names whom it calls, and the epoch of the link that it lost."""
        settings = self._settings
        claims = self._claim().fields()
        if target is not None:
            claims |= {"target": target.nonce, "lost": str(lost)}
            claims |= {"run": settings.run_id} if settings.run_id else {}
        return Hello.new(self._name, settings.transport, claims)

    def _why_stale(self, heard: Fields) -> str | None:
        assert self._card is not None
        run = self._settings.run_id
        if heard.get("target") != self._card.nonce:
            return "another relay listens at its address"
        if run and heard.get("run", run) != run:
            return "it belongs to another run, by its run id (TORCHELASTIC_RUN_ID)"
        return None

    def _note_wrong_secret(self, rank: str) -> str:
        why = f"rank {self._settings.rank} and rank {rank} do not have the same secret"
        for member in self._members.values():
            if str(member.rank) == rank:
                member.wrong_secret = why
        return why

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = await self._loop.sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)  # Out of descriptors, most likely.
                continue
            if self._unproven >= _MAX_UNPROVEN:
                connection.close()
            else:
                self._unproven += 1
                self._spawn(self._answer(connection))

    async def _answer(self, connection: socket.socket) -> None:
        admitted: list[_Member] = []

        def admit(greeting: Greeting) -> Admission:
            admission = Admission(greeting)
            admitted.append(self._admit(admission, greeting.peer.fields.get("lost", "")))
            return admission

        with contextlib.ExitStack() as unless_greeted:
            unless_greeted.enter_context(connection)
            try:
                async with asyncio.timeout(_HELLO_LIMIT):
                    talk, secret = Conversation(connection), self._settings.secret
                    admission = await authenticate.answer(
                        talk, self._hello(), secret, self._why_stale, admit
                    )
                unless_greeted.pop_all()
            except MismatchError as error:
                return self._give_up(error)
            except (OSError, ProtocolError, DeclinedError) as error:
                if isinstance(error, UnprovenError):
                    claimed = wire.printable(error.peer.fields.get("rank", "?"))
                    self._warn(f"refused a peer: {self._note_wrong_secret(claimed)}")
                elif isinstance(error, DeclinedError) and error.verdict != "LATER":
                    self._warn(f"refused a peer: {error}")
                else:
                    _LOG.debug("Hung up: %s", error)
                for member in admitted:
                    member.linking = False
                return None
            finally:
                self._unproven -= 1
        await self._run_link(admitted[0], admission)

    def _admit(self, admission: Admission, lost: str) -> _Member:
        rank, card = admission.peer.id, admission.card
        check(rank in self._members, "its rank is impossible")
        member = self._members[rank]
        if member.link is not None and member.link.down is None and not member.linking:
            if card != member.card:
                # A restart and a twin look alike, until the first is heard from again.
                if member.rival is None or member.rival[0] != card:
                    member.rival = card, member.link.connection.bytes_heard
                elif member.link.connection.bytes_heard > member.rival[1]:
                    why = f"rank {rank} is taken twice, says rank {self._settings.rank}"
                    raise DeclinedError("REFUSED", why)
            elif lost == str(member.epoch):
                member.link.lose("it has dropped the link")
        outranked = member.dialling and self._settings.rank > rank and card == member.card
        if not self._has_read_cards or member.is_taken() or outranked:
            raise DeclinedError("LATER", "it is busy with an earlier connection")
        if member.dialler is not None:
            member.dialler.cancel()
        member.linking, member.dialling = True, False
        return member

    def _redial(self, member: _Member, pause: float = 0.0) -> None:
        if member.dialler is not None:
            member.dialler.cancel()
        member.dialler = self._spawn(self._dial(member, pause))

    async def _dial(self, member: _Member, pause: float) -> None:
        for attempt in itertools.count():
            await asyncio.sleep(pause)
            eager = attempt < _EAGER_REDIALS
            pause = min(1.0, 0.01 * 2**attempt) if eager else _IDLE_REDIAL
            if member.is_taken():
                return
            try:
                admission = await self._call(member)
            except MismatchError as error:
                return self._give_up(error)
            except (OSError, ProtocolError, DeclinedError) as error:
                member.problem = str(error) or "it does not answer"
                verdict = error.verdict if isinstance(error, DeclinedError) else "LATER"
                if verdict == "UNPROVEN":
                    member.problem = self._note_wrong_secret(str(member.rank))
                # A newcomer with the wrong secret fails, and does not take down those who waited.
                if verdict == "REFUSED" or (verdict == "UNPROVEN" and member.was_here_first):
                    self._give_up(MismatchError(member.problem))
                # A firewall refuses a connection just as an exit does, and a twin may leave.
                if verdict in ("STALE", "UNPROVEN"):
                    return  # That start of the rank is none of this run's. The next one will call.
            else:
                member.linking, member.dialler = True, None
                return await self._run_link(member, admission)

    async def _call(self, member: _Member) -> Admission:
        card = member.card
        assert card is not None
        with contextlib.ExitStack() as unless_greeted:
            member.dialling = True
            try:
                async with asyncio.timeout(_HELLO_LIMIT):
                    connection = await net.dial(self._site.locate(card))
                    talk = Conversation(unless_greeted.enter_context(connection))
                    hello, secret = self._hello(card, member.epoch), self._settings.secret
                    admission = await authenticate.dial(talk, hello, secret, Admission)
            finally:
                member.dialling = False
            check(admission.peer.id == member.rank, "another rank answered")
            unless_greeted.pop_all()
        return admission

    async def _run_link(self, member: _Member, admission: Admission) -> None:
        member.card, member.problem = admission.card, "its link is not ready"
        member.wrong_secret = self._last_warning = ""
        try:
            async with asyncio.timeout(self._settings.timeout):
                link = await self._link(member, admission)
        except (OSError, RelayError) as error:
            member.problem = str(error) or "it has not finished the handshake"
            if isinstance(error, NativeError):
                self._give_up(error)
            return self._redial(member, 0.1)
        finally:
            member.linking = False
        member.met = True
        self._check_all_met()
        if link is not None:
            await link.went_down.wait()
            if link.was_lost and not member.is_taken():
                self._redial(member, 0.01)

    async def _link(self, member: _Member, admission: Admission) -> Link | None:
        peer, own_label = admission.peer, label(self._settings.rank, self._name)
        with contextlib.ExitStack() as unless_linked:
            connection = unless_linked.enter_context(admission.greeting.conversation.socket)
            if not admission.sends and not admission.receives:
                self._on_met(admission, None)
                return None
            trial = Trial(admission.greeting, self._memory, own_label, peer)
            candidates = providers(self._memory, self._settings.peer_timeout)
            try:
                openers = await negotiate(trial, admission.transport, candidates)
            except UnavailableError as error:
                sides = f"{own_label} and {peer.label}"
                why = f"transport {admission.transport} cannot link {sides}: {error}"
                raise NativeError(why) from None
            unless_linked.pop_all()
        pipe = RingPipe(connection, *trial.lanes) if trial.lanes else SocketPipe(connection)
        link = self._new_link(peer, pipe, trial.lanes, openers)
        member.link, member.epoch = link, admission.peer.epoch
        self._on_met(admission, link)
        try:
            await warm_up(link, self._memory, self._settings.rank)
        except BaseException as error:
            link.lose(f"the warm-up failed: {error!r}")
            raise
        return link

    def _check_all_met(self) -> None:
        if not self._all_met.done() and all(self._members[rank].met for rank in self._awaited):
            self._all_met.set_result(None)

    def _give_up(self, error: RelayError) -> None:
        """Fails the connecting. A relay that is already running only says so."""
        if self._all_met.done():
            self._warn(f"cannot link to a peer: {error}")
        else:
            self._all_met.set_exception(error)

    def _warn(self, text: str) -> None:
        """Says each thing once, though a refused rank calls again and again."""
        if text != self._last_warning:
            self._last_warning = text
            _LOG.warning("Rank %d %s", self._settings.rank, text)
