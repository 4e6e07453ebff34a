"""How `guard` reads NO_PROXY and --price."""

import pytest

from counterfoil.errors import InputError
from counterfoil.guard.environment import direct_hosts
from counterfoil.guard.providers import parse_price


@pytest.mark.parametrize(
    "entry",
    ["*", "fal.run", ".run", "*.FAL.run", "run", "fal.run:443", "v3.fal.media", "10.0.0.0/8", "10.1.2.3"],
)
def test_an_exemption_that_could_cover_a_provider_is_dropped(entry):
    hosts = ["queue.fal.run", "*.fal.media", "http://10.1.2.3:9000"]

    kept = direct_hosts({"No_Proxy": f".corp, {entry},192.168.0.0/16"}, hosts)

    assert kept == ".corp,192.168.0.0/16,localhost,127.0.0.1,::1"


@pytest.mark.parametrize("text", ["image=0.1/s", "video=1/megapixel", "m=1/hour", "video", "video=-1"])
def test_a_price_that_means_nothing_is_an_error(text):
    with pytest.raises(InputError, match="Write it as"):
        parse_price(text)
