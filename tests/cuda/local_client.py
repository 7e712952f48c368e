"""Usage: local_client.py LIBUCP early|late

Opens Ferrule with RTLD_LOCAL, as Python does, and sends device buffers to itself. `early` allocates
before ucp_init, and `late` loads the driver only after a first message. Prints each send's status.
"""

import ctypes
import os
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

IN_PROGRESS = 1
SIZES = (8, 1 << 20)


def call(function, *arguments):
    if function(*arguments) != 0:
        sys.exit(f"{function.__name__} failed")


def params(*words):
    """A field mask and the first fields, padded to more than any parameter structure."""
    return (c_uint64 * 32)(*words)


class Device:
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1", os.RTLD_LOCAL)
        context = c_void_p()
        call(self.driver.cuInit, 0)
        call(self.driver.cuDevicePrimaryCtxRetain, byref(context), 0)
        call(self.driver.cuCtxSetCurrent, context)

    def hold(self, data):
        memory = c_void_p()
        call(self.driver.cuMemAlloc_v2, byref(memory), c_size_t(len(data)))
        call(self.driver.cuMemcpy, memory, data, c_size_t(len(data)))
        call(self.driver.cuCtxSynchronize)
        return memory

    def take(self, memory, size):
        data = ctypes.create_string_buffer(size)
        call(self.driver.cuMemcpy, data, memory, c_size_t(size))
        call(self.driver.cuMemFree_v2, memory)
        return data.raw


class Loop:
    """A worker with an endpoint to itself."""

    def __init__(self, path):
        self.ucp = ucp = ctypes.CDLL(path, os.RTLD_LOCAL)
        ucp.ucp_tag_send_nbx.restype = ucp.ucp_tag_recv_nbx.restype = ctypes.c_ssize_t
        ucp.ucp_request_check_status.restype = ctypes.c_int8
        for function in (ucp.ucp_init_version, ucp.ucp_worker_create, ucp.ucp_ep_create):
            function.restype = ctypes.c_int8
        ucp.ucp_worker_get_address.restype = ctypes.c_int8
        context, address, self.worker, self.ep = (c_void_p() for _ in range(4))
        call(ucp.ucp_init_version, 1, 22, params(1, 1), None, byref(context))
        call(ucp.ucp_worker_create, context, params(), byref(self.worker))
        call(ucp.ucp_worker_get_address, self.worker, byref(address), byref(c_size_t()))
        call(ucp.ucp_ep_create, self.worker, params(1, address.value), byref(self.ep))

    def finish(self, result):
        if result <= 0:
            return result
        while (status := self.ucp.ucp_request_check_status(c_void_p(result))) == IN_PROGRESS:
            self.ucp.ucp_worker_progress(self.worker)
        self.ucp.ucp_request_free(c_void_p(result))
        return status

    def move(self, source, target, size):
        size, tag = c_size_t(size), c_uint64(7)
        sending = self.ucp.ucp_tag_send_nbx(self.ep, source, size, tag, params())
        if sending < 0:
            return sending
        receiving = self.ucp.ucp_tag_recv_nbx(self.worker, target, size, tag, tag, params())
        return self.finish(receiving) or self.finish(sending)


def main(path, when):
    payloads = [os.urandom(size) for size in SIZES]
    if when == "early":
        device = Device()
        sources = [device.hold(data) for data in payloads]
    loop = Loop(path)
    if hasattr(ctypes.CDLL(None), "ucp_init_version"):
        sys.exit("Ferrule's symbols are global")
    call(loop.move, b"12345678", ctypes.create_string_buffer(8), 8)
    if when == "late":
        device = Device()
        sources = [device.hold(data) for data in payloads]

    for source, data in zip(sources, payloads, strict=True):
        target = device.hold(bytes(len(data)))
        status = loop.move(source, target, len(data))
        if status == 0 and device.take(target, len(data)) != data:
            sys.exit("the data is wrong")
        print(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
