"""mpi4py's suite over libfabric. Each Python finds the libfabric of its own distribution."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from case import Case, Route
from mpi import prepare, suite

OFI = Route("ofi", {"UCX_TLS": "ofi,self", "FI_PROVIDER": "tcp"}, "ofi")
STRICT = Route(
    "strict", OFI.settings | {"FI_PROVIDER": "tcp;ofi_rxm", "FERRULE_OFI_STRICT": "y"}, "ofi"
)

CLIENTS = ["conda-openmpi", "debian-openmpi", "conda-mpich-nolocal"]
PARTS = ["messages", "collectives", "windows"]


def cases() -> Iterator[Case]:
    for client, part, route in product(CLIENTS, PARTS, [OFI, STRICT]):
        make_job = partial(prepare, client, partial(suite, part))
        quick = (client, part, route) == ("conda-openmpi", "messages", OFI)
        yield Case(client, f"suite-{part}", route, make_job, slow=not quick)
