"""usage: store_peer.py ROLE ARGUMENT...

PyTorch's side of the store tests.
"""

import sys
import time
from datetime import timedelta

import stateless
import torch.distributed as dist

PATIENT = timedelta(seconds=30)
BRIEF = timedelta(milliseconds=200)


def times_out(request):
    started = time.monotonic()
    try:
        request()
    except RuntimeError:
        return time.monotonic() - started >= 0.15
    return False


def query_values(store):
    store.set("a", "1")
    store.append("a", "2")
    store.append("new", "x")
    assert [store.get("a"), store.get("new")] == [b"12", b"x"]
    store.multi_set(["b", "empty"], [b"\x00\xff" * 40_000, ""])
    assert store.multi_get(["empty", "b"]) == [b"", b"\x00\xff" * 40_000]
    assert [store.add("n", 5), store.add("n", -17), store.get("n")] == [5, -12, b"-12"]
    assert store.compare_set("c", "other", "1") == b"other"
    assert store.compare_set("c", "", "1") == b"1"
    assert store.compare_set("c", "0", "2") == b"1"
    assert store.compare_set("c", "1", "2") == b"2"
    assert store.check(["a", "c"]) and not store.check(["a", "absent"])
    assert store.delete_key("c") and not store.check(["c"])
    dist.PrefixStore("p", store).set("k", "under")
    assert store.get("p/k") == b"under"
    assert times_out(lambda: store.wait(["absent"], BRIEF))
    store.set_timeout(BRIEF)
    assert times_out(lambda: store.get("absent"))
    store.set_timeout(PATIENT)


def client(port):
    store = dist.TCPStore("127.0.0.1", int(port), 2, False, PATIENT)
    query_values(store)
    assert not store.delete_key("c")
    assert sorted(store.list_keys()) == ["a", "b", "empty", "n", "new", "p/k"]
    assert store.num_keys() == 7
    store.queue_push("q", "first")
    store.clone().queue_push("q", "second")
    assert store.queue_len("q") == 2
    assert [store.queue_pop("q"), store.queue_pop("q", block=False)] == [b"first", b"second"]
    store.set_timeout(BRIEF)
    assert times_out(lambda: store.queue_pop("q"))
    store.set_timeout(PATIENT)
    store.set("waiting", "")
    store.queue_push("reply", store.get("late") + store.queue_pop("q"))
    store.wait(["done"])


def server(port, libuv):
    # The constructor returns only once the other rank has checked in.
    store = dist.TCPStore("127.0.0.1", int(port), 2, True, PATIENT, use_libuv=libuv == "true")
    store.set("greeting", "hello")
    assert store.get("p/from-java") == b"12"
    store.set("late", "there")
    input()


def file(path):
    store = dist.FileStore(path, 2)
    query_values(store)
    store.set("asked", "")
    for _ in range(200):
        store.add("count", 1)
    assert store.get("p/from-java") == b"12"
    assert not store.check(["new"])


def stateless_rank(engine, port, rank):
    group = stateless.StatelessGroup(engine, "127.0.0.1", int(port), int(rank), 2)
    made = stateless.id_class(engine).from_buffer_copy(bytes(range(128, 256)))
    got = group.broadcast(made, 0)
    assert type(got) is type(made) and bytes(got) == bytes(made)
    group.barrier()
    group.barrier()
    input()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
