"""ucxx's Python interface, against a second process. Its wheel has no tests of its own."""

import asyncio
import functools
import json
import os
import random
import socket
import subprocess
import sys

import pytest
import services_ucxx_peer as far
import ucxx
from ucxx import exceptions

HOST = "127.0.0.1"
# ucxx puts the rendezvous threshold at 8192 bytes.
SIZES = [1, 8191, 8192, 100_000, 5_000_000]
DISCONNECTED = (
    exceptions.UCXCanceledError,
    exceptions.UCXConnectionResetError,
    exceptions.UCXEndpointTimeoutError,
)


class Server:
    def __init__(self):
        self.process = subprocess.Popen(
            [sys.executable, far.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        port, address = self.process.stdout.readline().split()
        self.port, self.address = int(port), bytes.fromhex(address)

    async def ask(self, service, *arguments):
        endpoint = await ucxx.create_endpoint(HOST, self.port)
        await endpoint.send_obj(json.dumps([service.__name__, *arguments]).encode())
        return endpoint

    async def connect_by_address(self):
        address = ucxx.get_ucx_address_from_buffer(self.address)
        return await ucxx.create_endpoint_from_worker_address(address)

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture(scope="module")
def server():
    server = Server()
    yield server
    server.process.communicate(timeout=30)
    assert server.process.returncode == 0


@pytest.fixture
def victim():
    server = Server()
    yield server
    if server.process.returncode is None:
        server.kill()


def in_new_context(test):
    """Runs a coroutine with its own event loop, UCP context and time limit."""

    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(asyncio.wait_for(test(**arguments), 30))
        ucxx.reset()

    return run


def noise(size, seed=0):
    return random.Random(size + seed).randbytes(size)


async def fails_with(errors, operation):
    """Unlike pytest.raises, keeps no traceback, whose frames would keep the context alive."""
    try:
        await operation
    except errors as error:
        error.__traceback__ = None
        return str(error)
    pytest.fail(f"expected {errors}")


async def posted(operation):
    task = asyncio.ensure_future(operation)
    await asyncio.sleep(0.05)
    assert not task.done()
    return task


@in_new_context
async def test_settings_and_transports():
    chosen = os.environ.get("UCX_TLS")
    assert ucxx.get_config()["TLS"] == (chosen or "all")
    if chosen:
        assert ucxx.get_active_transports() == set(chosen.split(","))
    else:
        assert ucxx.get_active_transports() >= {"self", "posix", "tcp"}


@pytest.mark.parametrize("size", SIZES)
@in_new_context
async def test_tag(server, size):
    endpoint = await server.ask(far.echo_tag, size)
    await endpoint.send(noise(size))
    assert await far.receive(endpoint, size) == noise(size)


@pytest.mark.parametrize("size", [100, 100_000])
@in_new_context
async def test_tags_match_in_any_order(server, size):
    messages = [noise(size, tag) for tag in range(8)]
    endpoint = await server.ask(far.echo_tags_backwards, len(messages), size)
    sends = asyncio.gather(*(endpoint.send(data, tag=tag) for tag, data in enumerate(messages)))
    assert [await far.receive(endpoint, size) for _ in messages] == messages[::-1]
    await sends


@in_new_context
async def test_tag_with_many_frames(server):
    frames = [noise(size) for size in SIZES] + [noise(10, seed) for seed in range(120)]
    endpoint = await server.ask(far.echo_frames)
    await endpoint.send_multi(frames)
    assert [bytes(frame) for frame in await endpoint.recv_multi()] == frames


@pytest.mark.parametrize("size", [100, 100_000])
@in_new_context
async def test_tag_probe(server, size):
    endpoint = await server.ask(far.echo_tag, size)
    assert not endpoint.tag_probe().matched
    await endpoint.send(noise(size))
    while not (found := endpoint.tag_probe(remove=True)).matched:
        await asyncio.sleep(0.001)
    data = bytearray(found.length)
    await endpoint.recv_with_handle(data, found)
    assert data == noise(size)


@pytest.mark.parametrize("size", [100, 100_000])
@in_new_context
async def test_tag_truncation(server, size):
    endpoint = await server.ask(far.echo_tag, size)
    await endpoint.send(noise(size))
    message = await fails_with(exceptions.UCXMessageTruncatedError, far.receive(endpoint, size - 1))
    assert "truncated" in message


@pytest.mark.parametrize("size", [100, 100_000])
@in_new_context
async def test_tag_by_worker_address(server, size):
    control = await server.ask(far.echo_by_address, ucxx.get_worker_address().tobytes().hex(), size)
    endpoint = await server.connect_by_address()
    await endpoint.send(noise(size), tag=far.ADDRESS_TAG, force_tag=True)
    data = bytearray(size)
    await ucxx.recv(data, tag=far.ADDRESS_TAG)
    assert data == noise(size)
    await control.close()


@pytest.mark.parametrize("size", SIZES)
@in_new_context
async def test_stream_ignores_boundaries(server, size):
    endpoint = await server.ask(far.echo_stream, 3 * size)
    pieces = [noise(size, seed) for seed in range(3)]
    for piece in pieces:
        await far.stream_send(endpoint, piece)
    start = await far.stream_receive(endpoint, 2)
    assert start + await far.stream_receive(endpoint, 3 * size - 2) == b"".join(pieces)


@pytest.mark.parametrize("size", SIZES)
@in_new_context
async def test_active_message(server, size):
    endpoint = await server.ask(far.echo_active_messages, 1)
    await endpoint.am_send(noise(size))
    assert bytes(await endpoint.am_recv()) == noise(size)


@in_new_context
async def test_active_messages_keep_to_their_connections(server):
    async def converse(seed):
        endpoint = await server.ask(far.echo_active_messages, 2)
        for size in [100, 100_000]:
            await endpoint.am_send(noise(size, seed))
            assert bytes(await endpoint.am_recv()) == noise(size, seed)

    await asyncio.gather(*map(converse, range(16)))


@in_new_context
async def test_listener_is_called_back(server):
    heard = asyncio.Queue()

    async def answer(endpoint):
        heard.put_nowait(await endpoint.recv_obj())
        await endpoint.close()

    listener = ucxx.create_listener(answer)
    control = await server.ask(far.call_back, listener.port)
    assert await heard.get() == b"called back"
    while listener.active_clients:
        await asyncio.sleep(0.001)
    await control.close()
    listener.close()


@in_new_context
async def test_listener_on_a_busy_port(server):
    async def listen():
        ucxx.create_listener(print, server.port)

    assert "busy" in await fails_with(exceptions.UCXBusyError, listen())


@in_new_context
async def test_connecting_where_nothing_listens():
    # ucxx.create_endpoint() can miss the error and run into its own time limit instead.
    async def connect(host, port):
        worker = ucxx.core._get_ctx().worker
        endpoint = worker.create_endpoint_from_hostname(host, port, endpoint_error_handling=True)
        while endpoint.alive:
            await asyncio.sleep(0.001)
        endpoint.raise_on_error()

    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        await fails_with(exceptions.UCXNotConnectedError, connect(*reserved.getsockname()))


@in_new_context
async def test_closing_cancels_a_receive(server):
    endpoint = await server.ask(far.stay_silent)
    await endpoint.recv_obj()
    waiting = await posted(fails_with(exceptions.UCXCanceledError, far.receive(endpoint, 1)))
    await endpoint.close()
    await waiting


@in_new_context
async def test_peer_closes(server):
    endpoint = await server.ask(far.hang_up)
    closings = []
    endpoint.set_close_callback(lambda: closings.append("closed"))
    waiting = await posted(fails_with(DISCONNECTED, far.receive(endpoint, 1)))
    await endpoint.send_obj(b"goodbye")
    await waiting
    await far.until_closed(endpoint)
    await endpoint.close()
    assert closings == ["closed"]


@in_new_context
async def test_peer_dies_with_operations_pending(victim):
    endpoint = await victim.ask(far.stay_silent)
    await endpoint.recv_obj()
    tag = await posted(fails_with(DISCONNECTED, far.receive(endpoint, 1)))
    # ucxx reports a stream receive that ends short as truncated, whatever its status.
    cut_short = (exceptions.UCXMessageTruncatedError, *DISCONNECTED)
    stream = await posted(fails_with(cut_short, far.stream_receive(endpoint, 1)))
    victim.kill()
    await asyncio.gather(tag, stream)
    await far.until_closed(endpoint)
    await fails_with(DISCONNECTED, endpoint.send(b"too late"))


@in_new_context
async def test_idle_peer_dies_and_others_carry_on(server, victim):
    survivor = await server.ask(far.echo_tag, 100)
    endpoint = await victim.connect_by_address()
    await endpoint.send(b"unheard", tag=0, force_tag=True)
    await asyncio.sleep(0.2)
    assert not endpoint.closed
    victim.kill()
    await far.until_closed(endpoint)
    await fails_with(DISCONNECTED, endpoint.send(b"too late", tag=0, force_tag=True))
    await survivor.send(noise(100))
    assert await far.receive(survivor, 100) == noise(100)
