"""The last step of the handshake: chooses the channels to one peer by trying them."""

import contextlib
from collections.abc import Sequence

from tensor_relay.engine.channel import Opener
from tensor_relay.engine.handshake.conversation import Fields
from tensor_relay.engine.handshake.trial import Provider, Trial, UnavailableError
from tensor_relay.errors import NativeError


async def negotiate(trial: Trial, transport: str, providers: Sequence[Provider]) -> list[Opener]:
    """The channel of host memory, and then that of the GPU if it is another."""
    listed = trial.peer.features
    providers = [p for p in providers if not p.is_extension or f"channel:{p.name}" in listed]
    if transport == "auto":
        providers = [p for p in providers if not p.only_by_name]
        openers = [await _first_that_works(trial, [p for p in providers if not p.for_gpu])]
        with contextlib.suppress(UnavailableError):
            openers.append(await _for_gpu(trial, [p for p in providers if p.for_gpu]))
    else:
        openers = [await _by_name(trial, transport, providers)]
    await trial.step(dict)
    return openers


async def _first_that_works(trial: Trial, providers: Sequence[Provider]) -> Opener:
    why = "the two sides have no channel in common"
    for provider in providers:
        try:
            return await provider.attempt(trial)
        except UnavailableError as error:
            why = str(error)
    raise UnavailableError(why)


async def _for_gpu(trial: Trial, providers: Sequence[Provider]) -> Opener:
    viable: list[Provider] = []

    def list_viable() -> Fields:
        why = "it has no channel for a GPU"
        for provider in providers:
            try:
                provider.check()
                viable.append(provider)
            except NativeError as error:
                why = str(error)
        if not viable:
            raise NativeError(why)
        return {"transports": ",".join(provider.name for provider in viable)}

    theirs = (await trial.step(list_viable)).get("transports", "").split(",")
    return await _first_that_works(trial, [each for each in viable if each.name in theirs])


async def _by_name(trial: Trial, name: str, providers: Sequence[Provider]) -> Opener:
    def refuse() -> Fields:
        if name == "ucx":
            raise NativeError("the two sides do not both have ucx")
        raise NativeError(f"a Python peer has no transport {name}")

    named = [provider for provider in providers if provider.name == name]
    if trial.wants_lanes and (not named or named[0].for_gpu):
        with contextlib.suppress(UnavailableError):
            await trial.share_lanes()
    if not named:
        await trial.step(refuse)
    return await _first_that_works(trial, named)
