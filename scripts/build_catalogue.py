"""Builds the catalogue of list prices that ships with the product.

    python -m scripts.build_catalogue [FILE]

FILE is a copy of LiteLLM's list. Without it, the list is downloaded.
"""

import sys

from counterfoil.api.prices import read_price_list
from counterfoil.clock import now
from counterfoil.providers.catalogue import shipped_catalogue_path
from counterfoil.providers.price_lists import LITELLM, from_litellm, to_json


def main(source: str = LITELLM.url) -> None:
    catalogue = from_litellm(read_price_list(source), now().date())
    shipped_catalogue_path().write_bytes(to_json(catalogue))
    for name, listing in sorted(catalogue.providers.items()):
        print(f"{name}: {len(listing.prices)} models priced, {len(listing.retirements)} retirements")


if __name__ == "__main__":
    main(*sys.argv[1:])
