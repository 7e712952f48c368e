"""The far end of the ucxx tests: a server that runs until its input closes.

It prints its port and its worker's address. Each client begins by naming one of the services here.
"""

import asyncio
import json
import sys

import ucxx
from ucxx._lib.arr import Array

ADDRESS_TAG = 0x5EED


def stream_of(endpoint):
    """ucxx has streams only on the lower-level object inside an endpoint."""
    return endpoint._ep


async def stream_send(endpoint, data):
    await stream_of(endpoint).stream_send(Array(data)).wait()


async def stream_receive(endpoint, size):
    data = bytearray(size)
    await stream_of(endpoint).stream_recv(Array(data)).wait()
    return data


async def receive(endpoint, size, **options):
    data = bytearray(size)
    await endpoint.recv(data, **options)
    return data


async def echo_tag(endpoint, size):
    await endpoint.send(await receive(endpoint, size))


async def echo_tags_backwards(endpoint, count, size):
    for tag in reversed(range(count)):
        await endpoint.send(await receive(endpoint, size, tag=tag))


async def echo_frames(endpoint):
    await endpoint.send_multi(await endpoint.recv_multi())


async def echo_stream(endpoint, size):
    await stream_send(endpoint, await stream_receive(endpoint, size))


async def echo_active_messages(endpoint, count):
    for _ in range(count):
        await endpoint.am_send(await endpoint.am_recv())


async def echo_by_address(endpoint, address, size):
    """Uses neither the listener nor the connection that came through it."""
    data = bytearray(size)
    await ucxx.recv(data, tag=ADDRESS_TAG)
    client = ucxx.get_ucx_address_from_buffer(bytes.fromhex(address))
    back = await ucxx.create_endpoint_from_worker_address(client)
    await back.send(data, tag=ADDRESS_TAG, force_tag=True)
    await until_closed(endpoint)


async def call_back(endpoint, port):
    back = await ucxx.create_endpoint("127.0.0.1", port)
    await back.send_obj(b"called back")
    await until_closed(back)


async def hang_up(endpoint):
    await endpoint.recv_obj()
    await endpoint.close()


async def stay_silent(endpoint):
    await endpoint.send_obj(b"listening")


SERVICES = [
    *(echo_tag, echo_tags_backwards, echo_frames, echo_stream, echo_active_messages),
    *(echo_by_address, call_back, hang_up, stay_silent),
]


async def until_closed(endpoint):
    while not endpoint.closed:
        await asyncio.sleep(0.01)


async def serve(endpoint):
    name, *arguments = json.loads(await endpoint.recv_obj())
    await next(s for s in SERVICES if s.__name__ == name)(endpoint, *arguments)
    # ucxx closes by force, which may discard the reply, so the client closes first.
    await until_closed(endpoint)


async def main():
    listener = ucxx.create_listener(serve)
    print(listener.port, ucxx.get_worker_address().tobytes().hex(), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    while listener.active_clients:
        await asyncio.sleep(0.01)
    listener.close()


if __name__ == "__main__":
    asyncio.run(main())
    ucxx.reset()
