"""A stand-in for the StatelessProcessGroup and PyNcclCommunicator of SGLang and vLLM.

It makes the store requests and NCCL calls that they make, on a real TCPStore and a real NCCL.
"""

import ctypes
import os
import pickle
import sys
import types
import uuid
from datetime import timedelta

import torch
from torch.distributed import TCPStore

MODULES = {
    "sglang": "sglang.srt.distributed.device_communicators.pynccl_wrapper",
    "vllm": "vllm.distributed.device_communicators.pynccl_wrapper",
}
FLOAT32 = 7
UINT8 = 1
SUM = 0


def id_class(engine):
    """The engine's ncclUniqueId, importable under its own module name and no other."""
    name = MODULES[engine]
    if name not in sys.modules:
        parts = name.split(".")
        for end in range(1, len(parts) + 1):
            prefix = ".".join(parts[:end])
            sys.modules[prefix] = types.ModuleType(prefix)
        fields = {"_fields_": [("internal", ctypes.c_byte * 128)], "__module__": name}
        sys.modules[name].ncclUniqueId = type("ncclUniqueId", (ctypes.Structure,), fields)
    return sys.modules[name].ncclUniqueId


def library_path():
    """The NCCL that this PyTorch loads."""
    import nvidia.nccl

    return os.path.join(next(iter(nvidia.nccl.__path__)), "lib", "libnccl.so.2")


class StatelessGroup:
    def __init__(self, engine, host, port, rank, size):
        self.engine, self.rank, self.size = engine, rank, size
        self.counts = [0] * size
        self.store = TCPStore(
            host, port, size, rank == 0, timedelta(seconds=90), use_libuv=engine == "sglang"
        )
        id_class(engine)

    def broadcast(self, value, source):
        key = f"broadcast_from/{source}/{self.counts[source]}"
        self.counts[source] += 1
        if source != self.rank:
            return pickle.loads(self.store.get(key))
        self.store.set(key, pickle.dumps(value))
        return value

    def barrier(self):
        if self.engine == "sglang":
            for source in range(self.size):
                assert self.broadcast(None, source) is None
            return
        name = self.broadcast(f"barrier_{uuid.uuid4()}", 0)
        assert name.startswith("barrier_")
        for phase in ("arrival", "departure"):
            self.store.set(f"{phase}_{name}_{self.rank}", b"1")
            if phase == "arrival" or self.rank == 0:
                self.store.wait([f"{phase}_{name}_{rank}" for rank in range(self.size)])


class Nccl:
    """A bare communicator on torch's current stream. Tensors are passed by address."""

    def __init__(self, engine):
        self.library = ctypes.CDLL(library_path())
        self.id_class = id_class(engine)
        self.handle = ctypes.c_void_p()
        torch.zeros(1, device="cuda")

    def new_id(self):
        unique = self.id_class()
        self.plain("ncclGetUniqueId", ctypes.byref(unique))
        return unique

    def connect(self, unique, rank, size):
        self.plain("ncclCommInitRank", ctypes.byref(self.handle), size, unique, rank)

    def warm_up(self):
        zero = torch.zeros(1, device="cuda")
        self.call("ncclAllReduce", zero, zero, ctypes.c_size_t(1), FLOAT32, SUM)
        torch.cuda.synchronize()

    def call(self, name, *arguments):
        raw = [ctypes.c_void_p(a.data_ptr()) if torch.is_tensor(a) else a for a in arguments]
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self.plain(name, *raw, self.handle, stream)

    def plain(self, name, *arguments):
        status = getattr(self.library, name)(*arguments)
        if status != 0:
            raise RuntimeError(f"{name} returned {status}")

    def destroy(self):
        torch.cuda.synchronize()
        self.plain("ncclCommDestroy", self.handle)


def join(group):
    """What a PyNcclCommunicator's constructor does."""
    nccl = Nccl(group.engine)
    unique = group.broadcast(nccl.new_id() if group.rank == 0 else None, 0)
    nccl.connect(unique, group.rank, group.size)
    nccl.warm_up()
    return nccl


if __name__ == "__main__":
    print(library_path())
