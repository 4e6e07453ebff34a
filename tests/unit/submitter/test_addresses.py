"""Nothing is sent to any of these addresses."""

import pytest

from counterfoil_submitter.addresses import is_metadata_service, is_public


def test_only_addresses_of_the_open_internet_are_public():
    inner = ["10.0.0.1", "192.168.1.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1", "fe80::1"]
    disguised = ["fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]
    assert [address for address in inner + disguised if is_public(address)] == []
    assert is_public("1.1.1.1")
    assert is_public("2606:4700::1111")


@pytest.mark.parametrize(
    "address",
    [
        *(
            "169.254.169.254",
            "169.254.170.2",
            "100.100.100.200",
            "fd00:ec2::254",
            "fd00:ec2::23",
            "fd20:ce::254",
        ),
        *("fe80::a9fe:a9fe%eth0", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::"),
    ],
)
def test_a_metadata_service_is_known_in_any_spelling(address):
    assert is_metadata_service(address)


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "::1", "10.0.0.7", "100.100.100.201", "fd00:1::1", "1.1.1.1"]
)
def test_a_gateway_on_a_private_network_is_no_metadata_service(address):
    assert not is_metadata_service(address)
