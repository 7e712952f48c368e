"""Two hosts and the networks between them: namespaces joined by veth pairs, shaped and harmed."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clients import BenchError

FLOWS = 64  # how many have a cap of their own at one time
BURST = "burst 256kb"  # four of the largest packets that the kernel makes


class Host:
    """A network namespace with its own /sys, where UCX reads about interfaces.

    A process that waits for the end of its input holds it, so it cannot outlive this program.
    """

    def __init__(self) -> None:
        script = "mount -t sysfs sysfs /sys && ip link set lo up && echo ready && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert self.holder.stdout
        if (answer := self.holder.stdout.readline()) != "ready\n":
            self.close()
            raise BenchError(f"cannot make a host's namespaces: {answer}")
        self.pid = self.holder.pid

    def close(self) -> None:
        self.holder.communicate()

    def run(self, command: str, *lines: str) -> str:
        done = subprocess.run(
            ["nsenter", f"--net=/proc/{self.pid}/ns/net", *command.split()],
            input="".join(f"{line}\n" for line in lines),
            env=os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"},
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise BenchError(f"'{command}' failed:\n{done.stderr}")
        return done.stdout

    def ip(self, *lines: str) -> None:
        self.run("ip -batch -", *lines)

    def await_carrier(self, device: str) -> None:
        """The kernel takes up to a second to call an interface running, and UCX insists on that."""
        for _ in range(500):
            if " state UP " in self.run(f"ip link show dev {device}"):
                return
            time.sleep(0.01)
        raise BenchError(f"{device} did not come up")

    def shape(self, device: str, megabits: int) -> None:
        self.run(f"tc qdisc add dev {device} root tbf rate {megabits}mbit {BURST} latency 20ms")

    def cap_flows(self, device: str, megabits: int) -> None:
        """Connections take the classes in turn. With a hash of their ports, some would share."""
        numbers = range(1, FLOWS + 1)
        rate = f"rate {megabits}mbit {BURST} c{BURST} quantum 65536"
        self.run(
            "tc -batch -",
            f"qdisc add dev {device} root handle 1: htb default 1",
            *(f"class add dev {device} parent 1: classid 1:{n:x} htb {rate}" for n in numbers),
        )
        classes = ", ".join(f"{n} : 1:{n:x}" for n in numbers)
        self.filter(
            "postrouting",
            f"meta l4proto tcp ct mark 0 ct mark set numgen inc mod {FLOWS} offset 1",
            f"meta priority set ct mark map {{ {classes} }}",
        )

    def filter(self, hook: str, *rules: str) -> None:
        chain = f"chain {hook} {{ type filter hook {hook} priority 0"
        self.run("nft -f -", "table ip bench {", chain, *rules, "}", "}")

    def busiest_device(self) -> str:
        """The one that has sent the most packets."""
        rows = (line.split(":") for line in Path(f"/proc/{self.pid}/net/dev").open())
        sent = {row[0].strip(): int(row[1].split()[9]) for row in rows if len(row) == 2}
        return max(sent, key=lambda device: sent[device])


@dataclass(frozen=True)
class Network:
    """What joins the two hosts. Each link is a subnet, and has the same name at both ends."""

    links: tuple[int, ...]  # the Mbit/s of each in either direction, or 0 for no limit
    addresses: int = 1  # on each link
    flow_cap: int = 0  # Mbit/s for each connection
    bottleneck: int = 0  # Mbit/s of a wire between two switches, which all the links cross

    @property
    def devices(self) -> list[str]:
        return [f"link{number}" for number in range(len(self.links))]


def connect_through_switches(network: Network, ends: list[Host], middle: Host) -> None:
    middle.ip("link add name wire0 type veth peer name wire1")
    for side, host in enumerate(ends):
        middle.ip(
            f"link add name switch{side} up type bridge",
            f"link set wire{side} master switch{side} up",
        )
        middle.shape(f"wire{side}", network.bottleneck)
        for device in network.devices:
            middle.ip(
                f"link add name {device}-{side} type veth peer name {device} netns {host.pid}",
                f"link set {device}-{side} master switch{side} up",
            )
        # Otherwise either interface would answer for both addresses, and one could stay unused.
        host.run("tee /proc/sys/net/ipv4/conf/all/arp_ignore", "1")


def configure(network: Network, host: Host, number: int) -> None:
    for link, (device, megabits) in enumerate(zip(network.devices, network.links, strict=True)):
        subnets = range(link * network.addresses, (link + 1) * network.addresses)
        host.ip(
            *(f"address add 198.18.{subnet}.{number}/24 dev {device}" for subnet in subnets),
            f"link set {device} up",
        )
        if network.flow_cap:
            host.cap_flows(device, network.flow_cap)
        elif megabits:
            host.shape(device, megabits)


@contextlib.contextmanager
def two_hosts(network: Network) -> Iterator[list[Host]]:
    """The client's host and the server's."""
    with contextlib.ExitStack() as stack:
        ends = [stack.enter_context(contextlib.closing(Host())) for _ in range(2)]
        if network.bottleneck:
            connect_through_switches(network, ends, stack.enter_context(contextlib.closing(Host())))
        else:
            pair = "link add name {0} type veth peer name {0} netns {1}"
            ends[0].ip(*(pair.format(device, ends[1].pid) for device in network.devices))
        for number, host in enumerate(ends, 1):
            configure(network, host, number)
        for host, device in itertools.product(ends, network.devices):
            host.await_carrier(device)
        yield ends


# The faults. Each is given the hosts, and the device that carries their short messages.


def no_fault(ends: list[Host], device: str) -> None:
    pass


def reset(ends: list[Host], device: str) -> None:
    """The client's sockets are aborted, and the server's get TCP's reset."""
    if not ends[0].run("ss --kill --tcp --numeric --no-header state established"):
        raise BenchError("no connection was reset: the kernel needs CONFIG_INET_DIAG_DESTROY")


def take_down(ends: list[Host], device: str) -> None:
    ends[0].ip(f"link set {device} down")


def silence(ends: list[Host], device: str) -> None:
    """Packets are dropped as they arrive, since a drop on the way out is reported to the sender."""
    for host in ends:
        host.filter("prerouting", f"iifname {device} drop")
