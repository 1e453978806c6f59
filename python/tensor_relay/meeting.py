"""Decides whom this rank dials and whom it admits, from connecting until it closes."""

import asyncio
import contextlib
import itertools
import logging
import socket
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass

from . import handshake, net, store
from .errors import MismatchError, NativeError, ProtocolError, RejectedError, RelayError, check
from .forks import PrivateSocket
from .handshake import Card, Conversation, DeclinedError, Greeting, Hello
from .link import Host, Link
from .site import Site
from .store import Store, StoreServer
from .trials import Negotiation, warm_up

_LOG = logging.getLogger("tensor_relay")
_HELLO_LIMIT = 10.0
_MAX_UNPROVEN = 256
_EAGER_REDIALS = 300
_IDLE_REDIAL = 10.0
_PROBE_LIMIT = 2.0
_REREAD_DELAY = 0.5


@dataclass
class _Seat:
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

    def __init__(self, host: Host, on_met: Callable[[Greeting, Link | None], None]) -> None:
        self._host = host
        self._settings = settings = host.settings
        self._on_met = on_met
        self._seats = {r: _Seat(r) for r in range(settings.world_size) if r != settings.rank}
        self._awaited = self._seats.keys() if settings.wait_for is None else settings.wait_for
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
            seats = [self._seats[rank] for rank in self._awaited if not self._seats[rank].met]
            missing = "; ".join(seat.describe() for seat in seats[:3])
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
                    names = f"'{holder}' and '{self._hello().engine}'"
                    why = f"rank {self._settings.rank} is taken twice, by {names}"
                    return self._give_up(MismatchError(why))
                await self._read_cards(client, self._seats.values())
                self._has_read_cards = True
                self._check_all_met()
                while not self._all_met.done():
                    await client.watch(_REREAD_DELAY)
                    await self._publish(client)
                    await self._read_cards(client, [s for s in self._seats.values() if not s.met])
                while True:
                    await client.watch(self._settings.peer_timeout)
                    await self._publish(client)
            await asyncio.sleep(0.1)
            client = await Store.connect(*self._settings.store_address())

    async def _publish(self, client: Store) -> str | None:
        """Leaves the card of a live process, which later ranks need, and returns its name."""
        found = await self._read_card(client, self._settings.rank)
        if found == self._card:
            return None
        holder = None if found is None else await self._holder_of(found)
        if holder is None:
            for key in self._keys(self._settings.rank):
                await client.set(key, str(self._card).encode())
        return holder

    async def _holder_of(self, card: Card) -> str | None:
        """A process that is stopped or cut off does not count, and can be replaced."""
        with contextlib.suppress(OSError, ProtocolError, DeclinedError, MismatchError):
            async with asyncio.timeout(min(_PROBE_LIMIT, self._settings.timeout / 4)):
                with await net.dial(self._site.route(card)) as connection:
                    hello = await handshake.probe(Conversation(connection), self._hello(), card)
                    return hello.engine if hello.rank == self._settings.rank else None
        return None

    def _keys(self, rank: int) -> list[str]:
        """With a run's id there is a key under that too, which ranks of that run read first."""
        key, run = f"tensorrelay/{self._settings.name}/{rank}", self._settings.run_id
        return [f"{key}/{run}", key] if run else [key]

    async def _read_card(self, client: Store, rank: int) -> Card | None:
        for key in self._keys(rank):
            if (text := await client.get_if_present(key)) is not None:
                with contextlib.suppress(ProtocolError):
                    return Card.parse(text.decode(errors="replace"))
        return None

    async def _read_cards(self, client: Store, seats: Iterable[_Seat]) -> None:
        for seat in seats:
            card = await self._read_card(client, seat.rank)
            if card is not None and card != seat.card and not seat.is_taken():
                seat.card, seat.was_here_first = card, not self._has_read_cards
                self._redial(seat)

    def _hello(self) -> Hello:
        assert self._card is not None
        return Hello.of(self._settings, self._card)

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
        admitted: list[_Seat] = []

        def admit(greeting: Greeting, lost: str) -> None:
            admitted.append(self._admit(greeting, lost))

        with contextlib.ExitStack() as unless_greeted:
            unless_greeted.enter_context(connection)
            try:
                async with asyncio.timeout(_HELLO_LIMIT):
                    talk, secret = Conversation(connection), self._settings.secret
                    greeting = await handshake.answer(talk, self._hello(), secret, admit)
                unless_greeted.pop_all()
            except MismatchError as error:
                return self._give_up(error)
            except (OSError, ProtocolError, DeclinedError) as error:
                if isinstance(error, DeclinedError) and error.verdict != "LATER":
                    if error.peer in self._seats:
                        self._seats[error.peer].wrong_secret = str(error)
                    self._warn(f"refused a peer: {error}")
                else:
                    _LOG.debug("Hung up: %s", error)
                for seat in admitted:
                    seat.linking = False
                return None
            finally:
                self._unproven -= 1
        await self._seat(admitted[0], greeting)

    def _admit(self, greeting: Greeting, lost: str) -> _Seat:
        peer = greeting.peer
        check(peer.rank in self._seats, "its rank is impossible")
        seat = self._seats[peer.rank]
        if seat.link is not None and seat.link.down is None and not seat.linking:
            if peer.card != seat.card:
                # A restart and a twin look alike, until the first is heard from again.
                if seat.rival is None or seat.rival[0] != peer.card:
                    seat.rival = peer.card, seat.link.bytes_heard
                elif seat.link.bytes_heard > seat.rival[1]:
                    why = f"rank {peer.rank} is taken twice, says rank {self._settings.rank}"
                    raise DeclinedError("REFUSED", why)
            elif lost == str(seat.epoch):
                seat.link.lose("it has dropped the link")
        outranked = seat.dialling and self._settings.rank > peer.rank and peer.card == seat.card
        if not self._has_read_cards or seat.is_taken() or outranked:
            raise DeclinedError("LATER", "it is busy with an earlier connection")
        if seat.dialler is not None:
            seat.dialler.cancel()
        seat.linking, seat.dialling = True, False
        return seat

    def _redial(self, seat: _Seat, pause: float = 0.0) -> None:
        if seat.dialler is not None:
            seat.dialler.cancel()
        seat.dialler = self._spawn(self._dial(seat, pause))

    async def _dial(self, seat: _Seat, pause: float) -> None:
        for attempt in itertools.count():
            await asyncio.sleep(pause)
            eager = attempt < _EAGER_REDIALS
            pause = min(1.0, 0.01 * 2**attempt) if eager else _IDLE_REDIAL
            if seat.is_taken():
                return
            try:
                greeting = await self._call(seat)
            except MismatchError as error:
                return self._give_up(error)
            except (OSError, ProtocolError, DeclinedError) as error:
                seat.problem = str(error) or "it does not answer"
                verdict = error.verdict if isinstance(error, DeclinedError) else "LATER"
                if verdict == "UNPROVEN":
                    seat.wrong_secret = seat.problem
                # A newcomer with the wrong secret fails, and does not take down those who waited.
                if verdict == "REFUSED" or (verdict == "UNPROVEN" and seat.was_here_first):
                    self._give_up(MismatchError(seat.problem))
                # A firewall refuses a connection just as an exit does, and a twin may leave.
                if verdict in ("STALE", "UNPROVEN"):
                    return  # That start of the rank is none of this run's. The next one will call.
            else:
                seat.linking, seat.dialler = True, None
                return await self._seat(seat, greeting)

    async def _call(self, seat: _Seat) -> Greeting:
        card = seat.card
        assert card is not None
        with contextlib.ExitStack() as unless_greeted:
            seat.dialling = True
            try:
                async with asyncio.timeout(_HELLO_LIMIT):
                    connection = await net.dial(self._site.route(card))
                    talk = Conversation(unless_greeted.enter_context(connection))
                    secret = self._settings.secret
                    greeting = await handshake.dial(talk, self._hello(), secret, card, seat.epoch)
            finally:
                seat.dialling = False
            check(greeting.peer.rank == seat.rank, "another rank answered")
            unless_greeted.pop_all()
        return greeting

    async def _seat(self, seat: _Seat, greeting: Greeting) -> None:
        seat.card, seat.problem = greeting.peer.card, "its link is not ready"
        seat.wrong_secret = self._last_warning = ""
        try:
            async with asyncio.timeout(self._settings.timeout):
                link = await self._link(seat, greeting)
        except (OSError, RelayError) as error:
            seat.problem = str(error) or "it has not finished the handshake"
            if isinstance(error, NativeError):
                self._give_up(error)
            return self._redial(seat, 0.1)
        finally:
            seat.linking = False
        seat.met = True
        self._check_all_met()
        if link is not None:
            await link.went_down.wait()
            if link.was_lost and not seat.is_taken():
                self._redial(seat, 0.01)

    async def _link(self, seat: _Seat, greeting: Greeting) -> Link | None:
        with contextlib.ExitStack() as unless_linked:
            unless_linked.enter_context(greeting.conversation.socket)
            if not greeting.sends and not greeting.receives:
                self._on_met(greeting, None)
                return None
            wiring = await Negotiation(self._host.memory, greeting).run()
            unless_linked.pop_all()
        link = Link(self._host, wiring, seat.rank, greeting.peer.engine)
        seat.link, seat.epoch = link, greeting.epoch
        self._on_met(greeting, link)
        try:
            await warm_up(link, greeting)
        except BaseException as error:
            link.lose(f"the warm-up failed: {error!r}")
            raise
        return link

    def _check_all_met(self) -> None:
        if not self._all_met.done() and all(self._seats[rank].met for rank in self._awaited):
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
