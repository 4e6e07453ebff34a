"""Which network addresses are public, and which give out this machine's own cloud credentials."""

import errno
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from aiohttp import AddrInfoType

_NAT64 = ip_network("64:ff9b::/96")
# Link-local ones, and the others that Amazon, Google and Alibaba use.
METADATA_NETWORKS = [
    ip_network(each)
    for each in ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "fd20:ce::254", "100.100.100.200")
]


def _destination(text: str) -> IPv4Address | IPv6Address:
    """An IPv6 address may stand for an IPv4 one."""
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return address
    translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
    return address.ipv4_mapped or address.sixtofour or translated or address


def is_public(text: str) -> bool:
    address = _destination(text)
    if isinstance(address, IPv6Address) and address.is_site_local:
        return False
    return address.is_global and not address.is_multicast


def is_metadata_service(text: str) -> bool:
    address = _destination(text)
    return any(address in network for network in METADATA_NETWORKS)


def socket_unless_metadata(destination: AddrInfoType) -> socket.socket:
    """It is asked for each address that a name has resolved to, so no name can lead round it."""
    family, kind, protocol, _, (host, *_) = destination
    if is_metadata_service(host):
        raise PermissionError(errno.EACCES, "a deployment never connects to a cloud's metadata service")
    return socket.socket(family, kind, protocol)
