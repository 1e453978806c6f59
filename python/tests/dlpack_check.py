"""Passes tensors between PyTorch or NumPy and a JVM within this process. Takes cpu or cuda."""

import ctypes
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_void_p, py_object

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from tensor_relay.engine.wire import DTYPES

NAMES = (b"dltensor", b"dltensor_versioned")
USED_NAMES = (b"used_dltensor", b"used_dltensor_versioned")
get_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
set_name = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Option(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("extra", c_void_p))


class Arguments(ctypes.Structure):
    _fields_ = (("version", c_int), ("count", c_int), ("options", c_void_p), ("lenient", c_int))


class Bridge:
    """Calls the static methods of DLPackBridge through JNI."""

    def __init__(self):
        texts = [
            f"-Djava.class.path={os.environ['TEST_CLASS_PATH']}",
            "--enable-native-access=ALL-UNNAMED",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ]
        options = (Option * len(texts))(*(Option(text.encode()) for text in texts))
        arguments = Arguments(0x10008, len(texts), ctypes.addressof(options), 0)
        library = ctypes.CDLL(os.environ["TEST_JAVA_HOME"] + "/lib/server/libjvm.so")
        self.env = c_void_p()
        assert library.JNI_CreateJavaVM(byref(c_void_p()), byref(self.env), byref(arguments)) == 0
        self.owner = self.jni(6, c_void_p, c_char_p(b"io/tensorrelay/cli/python/DLPackBridge"))

    def jni(self, index, result, *arguments):
        table = ctypes.cast(self.env, POINTER(POINTER(c_void_p)))[0]
        function = ctypes.CFUNCTYPE(result, c_void_p, *map(type, arguments))(table[index])
        return function(self.env, *arguments)

    def __call__(self, name, first=0, second=0):
        owner, values = c_void_p(self.owner), (c_int64 * 2)(first, second)
        method = self.jni(113, c_void_p, owner, c_char_p(name.encode()), c_char_p(b"(JJ)J"))
        result = self.jni(134, c_int64, owner, c_void_p(method), ctypes.cast(values, c_void_p))
        if self.jni(228, ctypes.c_bool):
            self.jni(16, None)
            raise AssertionError(f"{name} threw")
        return result


class Exported:
    """The JVM's tensor as a DLPack producer."""

    def __init__(self, java, versioned, device):
        self.capsule = new_capsule(java("export", 0, versioned), NAMES[versioned], None)
        self.device = (2, 0) if device == "cuda" else (1, 0)

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return self.device


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def main(device):
    java = Bridge()
    java("open", 0 if device == "cuda" else -1)

    def adopt(tensor, versioned):
        capsule = tensor.__dlpack__(max_version=(1, 1) if versioned else None)
        java("adopt", get_pointer(capsule, NAMES[versioned]), versioned)
        set_name(capsule, USED_NAMES[versioned])

    def back(versioned):
        return torch.from_dlpack(Exported(java, versioned, device))

    for versioned in (0, 1):
        for name in [*(name for name, bits in DTYPES if bits >= 8), "float4_e2m1fn_x2"]:
            bits = torch.randint(0, 2, (3, 16), dtype=torch.uint8, device=device)
            tensor = bits.view(getattr(torch, name))[1:]
            adopt(tensor, versioned)
            same = back(versioned)
            assert (same.data_ptr(), same.dtype) == (tensor.data_ptr(), tensor.dtype), name
            assert (same.shape, same.device) == (tensor.shape, tensor.device)

        # The producer's memory lives until the last consumer has let go, and no longer.
        tensor = torch.arange(10, device=device)
        storage = StorageWeakRef(tensor.untyped_storage())
        adopt(tensor, versioned)
        same = back(versioned)
        del tensor
        assert not storage.expired() and same.tolist() == list(range(10))
        del same
        until(storage.expired)

        whole = torch.randn(40, 30, device=device)
        for view in (whole, whole.T, whole[3:, 5:20:2], whole[2, 3], whole[:0]):
            adopt(view, versioned)
            java("relay")
            arrived = back(versioned)
            assert torch.equal(arrived, view)
            assert java("poolBytes") >= view.nbytes
            del arrived
            until(lambda: java("poolBytes") == 0)

    array = np.arange(12, dtype=np.int16).reshape(3, 4)
    array.flags.writeable = False
    adopt(array, 1)
    same = np.from_dlpack(Exported(java, 1, "cpu"))
    assert np.array_equal(same, array) and not same.flags.writeable
    adopt(array, 1)
    torch.from_dlpack(Exported(java, 1, "cpu")).zero_()
    assert array.ravel().tolist() == list(range(12))
    java("close")
    print("checked on", device)


if __name__ == "__main__":
    # A JVM cannot guard the stack of a process's first thread.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(main, sys.argv[1]).result()
