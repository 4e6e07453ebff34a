"""Turns public price lists into the catalogue. An entry whose unit or bound is in doubt is left out.

So is one whose notes mention a cost that it does not list. A resolution or a choice of sound that a list
omits gets no price. If fal and the list disagree on a model's unit, the model gets none either.
"""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from counterfoil.documents.yaml_nodes import checked_text
from counterfoil.errors import InputError
from counterfoil.kinds import MEDIA_KINDS
from counterfoil.money import MAX_UNITS
from counterfoil.providers.billable_units import MEGAPIXEL
from counterfoil.providers.catalogue import CURRENCY, Catalogue, CatalogueSource, ProviderListing, Retirement
from counterfoil.providers.params import format_number
from counterfoil.providers.pricing import INPUTS, Price

LITELLM = CatalogueSource(
    name="LiteLLM's model_prices_and_context_window.json, by Berri AI and its contributors",
    url="https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json",
    licence="MIT",
)
FAL = CatalogueSource(name="fal's pricing API", url="https://api.fal.ai/v1/models/pricing")

Entry = Mapping[str, Any]
RawPrice = dict[str, Any]

# LiteLLM's name for each provider, and the profile's.
_PROFILES = {
    "anthropic": "anthropic",
    "black_forest_labs": "bfl",
    "dashscope": "dashscope",
    "elevenlabs": "elevenlabs",
    "fal_ai": "fal",
    "gemini": "gemini",
    "openai": "openai",
    "replicate": "replicate",
    "runwayml": "runway",
    "volcengine": "ark",
    "xai": "xai",
}
# Transcription is left out: nothing in its request bounds the length of the recording.
_KINDS = {
    "image_generation": "image",
    "image_edit": "image",
    "video_generation": "video",
    "audio_speech": "audio",
}
# The same model again, for one quality or size.
_VARIANT = re.compile(r"(?:(?:low|medium|high|xhigh|max|hd|standard|\d+-x-\d+)/)+(.+)")
_RESOLUTION = r"\d+(?:\.\d)?[pkK]"
_MILLION = 1_000_000

# An entry's notes are where it says what its numbers leave out. Only these clauses are known to be harmless.
_HARMLESS = re.compile(
    r"per second of (generated|output) video( by resolution)?"
    r"( with the default generate_audio=true( \(\S+\))?)?"
    r"|output_cost_per_(second|image) is the default (resolution )?\S+ (rate|tier)"
    r"|per output image by the request's resolution field"
    r"|tiers without a catalog field: .*"
    r"|(videos )?without audio (are|the rates are) .*"
    r"|fal bills \S+ at \S+ per megapixel, rounding each image up to the nearest megapixel\. The per-pixel "
    r"rate is used when Fal reports the output size, and the flat per-image price prices the default 1 MP "
    r"output like the sibling flux entries"
    r"|BytePlus ModelArk list price in USD \([^)]*\): \S+ per output image with input images free\."
)

# OpenAI publishes no limit on an image's tokens. These are a quarter above the most that fal's tables give
# for gpt-image-2 and 2.5 at any size, by quality, and 300 more for a stream's partial images. None stands
# for every other quality.
_IMAGE_TOKENS = {"low": 1_300, "medium": 5_100, None: 17_800}
_INPUT_IMAGE_TOKENS = 8_000
# A token has at least one byte, and a character at most four.
_TOKENS_PER_CHARACTER = 4
# What a note of Runway's says when its numbers are not the whole price.
_INCOMPLETE = re.compile(r"not modeled|minimum|additional|provider_specific_entry|\b1K\b")


def _text(amount: Decimal) -> str:
    return format_number(Decimal(amount))


def _is_known(price: Price) -> bool:
    """A zero in such a list means that the price is not known. Only inputs can be free."""
    rates = [price.each, price.per_second, price.per_million_input_tokens, price.per_million_output_tokens]
    return 0 not in [*rates, *(rate for unit, rate in price.per.items() if unit != INPUTS)]


def _notes(entry: Entry) -> str:
    return "; ".join(map(str, (entry.get("metadata") or {}).values()))


def _by_resolution(costs: Entry, field: str, price_field: str) -> list[RawPrice] | None:
    """None if the entry has any cost but this one. A resolution that it does not name gets no price."""
    tiers = {name: found[1] for name in costs if (found := re.fullmatch(f"{field}_({_RESOLUTION})", name))}
    if costs.keys() - tiers.keys() != {field}:
        return None
    if not tiers:
        return [{price_field: _text(costs[field])}]
    named = [{"when": {"resolution": tier}, price_field: _text(costs[name])} for name, tier in tiers.items()]
    return [*named, {"unless": ["resolution", "size"], price_field: _text(costs[field])}]


def _openai_image(costs: Entry) -> list[RawPrice]:
    needed = ("input_cost_per_token", "input_cost_per_image_token", "output_cost_per_image_token")
    if not all(name in costs for name in needed):
        return []
    text, image, output = (_text(costs[name] * _MILLION) for name in needed)
    return [
        {
            "when": {"quality": quality} if quality else {},
            "per": {"million_input_text_tokens": text, "million_input_image_tokens": image},
            "at_most": {
                "input_text_tokens": {"characters": _TOKENS_PER_CHARACTER},
                "input_image_tokens": {INPUTS: _INPUT_IMAGE_TOKENS},
            },
            "per_million_output_tokens": output,
            "max_output_tokens": tokens,
        }
        for quality, tokens in _IMAGE_TOKENS.items()
    ]


def _image(profile: str, costs: Entry, notes: str) -> list[RawPrice]:
    if profile == "openai":
        return _openai_image(costs)
    if profile == "fal" and costs.keys() == {"output_cost_per_image", "output_cost_per_pixel"}:
        each = costs["output_cost_per_image"]
        agree = abs(costs["output_cost_per_pixel"] * MEGAPIXEL - each) < each / 1000
        return [{"each": _text(each), "unit": "megapixel"}] if agree and "per megapixel" in notes else []
    return _by_resolution(costs, "output_cost_per_image", "each") or []


def _video(costs: Entry, notes: str) -> list[RawPrice]:
    if costs.keys() == {"output_cost_per_video"}:
        # It is for the model's own length and resolution.
        return [{"unless": ["seconds", "resolution"], "each": _text(costs["output_cost_per_video"])}]
    if costs.keys() == {"output_cost_per_video_clip"}:
        return [
            {"when": {"seconds": seconds.removesuffix("s"), "resolution": resolution}, "each": _text(amount)}
            for seconds, tiers in costs["output_cost_per_video_clip"].items()
            for resolution, amount in tiers.items()
            if type(amount) in (int, Decimal)
        ]
    prices = _by_resolution(costs, "output_cost_per_second", "per_second") or []
    # Sound often doubles a price, so a request that chooses has one only where the notes give it.
    found = [price | {"unless": [*price.get("unless", []), "audio"]} for price in prices]
    if "generate_audio=true" in notes:
        found += [price | {"when": price.get("when", {}) | {"audio": "true"}} for price in prices]
    if len(prices) == 1 and (
        silent := re.search(r"videos without audio are \$(\d+\.\d+) per second,", notes)
    ):
        found.append({"when": {"audio": "false"}, "per_second": silent[1]})
    return found


def _seedance(model: str, prices: list[RawPrice]) -> list[RawPrice]:
    """fal bills Seedance 2 by the token, with sound included. The list has what a second of it comes to."""
    if not re.search(r"/(text|image)-to-video$", model):
        # A reference video is billed too.
        return []
    return [
        price | {"unit": "output", "unless": [name for name in price.get("unless", []) if name != "audio"]}
        for price in prices
        if "audio" not in price.get("when", {})
    ]


def _speech(costs: Entry) -> list[RawPrice]:
    if costs.keys() != {"input_cost_per_character"}:
        return []
    return [{"per": {"million_characters": _text(costs["input_cost_per_character"] * _MILLION)}}]


def _dearest_tier(kind: str, costs: Entry, notes: str) -> list[RawPrice]:
    """For a provider that reports each charge, so that the price is only the hold."""
    unit, field = ("per_second", "per_second") if kind == "video" else ("per_image", "each")
    rates = [
        cost for name, cost in costs.items() if re.fullmatch(rf"output_cost_\w*{unit}(_{_RESOLUTION})?", name)
    ]
    others = costs.keys() - {name for name in costs if name.startswith("output_cost_")}
    if (
        not rates
        or len(rates) + len(others) < len(costs)
        or others - {"input_cost_per_image"}
        or _INCOMPLETE.search(notes)
    ):
        return []
    price: RawPrice = {field: _text(max(rates)), "unless": ["extras"]}
    # For an image, the list uses this field for the price of the output.
    if kind == "video" and others:
        price["per"] = {INPUTS: _text(costs["input_cost_per_image"])}
    return [price]


def _of_kind(profile: str, kind: str, costs: Entry, notes: str) -> list[RawPrice]:
    if kind == "audio":
        # The others round a charge up, or are billed on routes that their profiles do not read.
        return _speech(costs) if profile in ("openai", "elevenlabs") else []
    if profile in ("runway", "xai"):
        return _dearest_tier(kind, costs, notes)
    if notes and not all(_HARMLESS.fullmatch(clause.strip()) for clause in notes.split(";")):
        return []
    return _image(profile, costs, notes) if kind == "image" else _video(costs, notes)


# The prices of other tiers, of tools, and estimates of what an image comes to.
_GEMINI_ASIDE = re.compile(
    r".*_(batches|flex|priority)|(search_context|google_maps_grounding)_.*|.*_per_image"
)
# Google's Omni counts 5,792 for a second of 720p. These are a quarter more, in the proportions of resellers'
# prices for it.
_VIDEO_TOKENS = {"360p": 7_500, "720p": 7_500, "1080p": 11_250, "4k": 22_500}


def _gemini(model: str, entry: Entry, costs: Entry) -> list[RawPrice]:
    """Gemini bills media by the token too. A request is held for all that its model can read and write."""
    rates = {
        name: _text(rate * _MILLION) for name, rate in costs.items() if not _GEMINI_ASIDE.fullmatch(name)
    }
    read, written = rates.pop("input_cost_per_token", "0"), rates.pop("output_cost_per_token", "0")
    rates.pop("cache_read_input_token_cost", None)
    media = {kind: rate for kind in MEDIA_KINDS if (rate := rates.pop(f"output_cost_per_{kind}_token", None))}
    same = {"output_cost_per_reasoning_token": written}
    same |= {f"input_cost_per_{kind}_token": read for kind in MEDIA_KINDS}
    if "0" in (read, written) or len(media) != 1 or not rates.items() <= same.items():
        return []
    [(kind, rate)] = media.items()
    most_read, most_written = entry["max_input_tokens"], entry["max_output_tokens"]
    bought: RawPrice = {
        "kind": kind,
        "per_million_input_tokens": read,
        "max_input_tokens": most_read,
        "per_million_output_tokens": rate,
    }
    if kind == "audio":
        is_speech = entry["mode"] == "audio_speech" and rate == written
        return [bought | {"max_output_tokens": most_written}] if is_speech else []
    bought |= {"per": {"million_text_tokens": written}, "at_most": {"text_tokens": most_written}}
    if kind == "image":
        return [bought | {"max_output_tokens": most_written}]
    return [
        bought | {"when": {"resolution": resolution}, "max_output_tokens_per_second": tokens}
        for resolution, tokens in _VIDEO_TOKENS.items()
        if "omni" in model
    ]


def _prices(profile: str, model: str, entry: Entry) -> list[RawPrice]:
    kind, notes = _KINDS.get(entry.get("mode", "")), _notes(entry)
    costs = {name: value for name, value in entry.items() if "cost" in name}
    if any(isinstance(value, str | list | bool) for value in costs.values()):
        return []
    if profile == "gemini":
        return [] if notes or "scheduled_pricing" in entry else _gemini(model, entry, costs)
    if kind is None or "scheduled_pricing" in entry or "provider_specific_entry" in entry:
        return []
    found = _of_kind(profile, kind, costs, notes)
    if profile == "fal" and model.startswith("bytedance/seedance-2"):
        found = _seedance(model, found)
    return [{"kind": kind} | {name: value for name, value in price.items() if value} for price in found]


def _entries(price_list: Entry) -> Iterator[tuple[str, str, Entry]]:
    """Each with its profile, and its model's name at that provider."""
    for name, entry in price_list.items():
        provider = str(entry.get("litellm_provider")) if isinstance(entry, dict) else ""
        if provider in _PROFILES and name.isprintable():
            yield _PROFILES[provider], name.removeprefix(f"{provider}/"), entry


def from_litellm(content: bytes, today: date) -> Catalogue:
    try:
        entries = list(_entries(json.loads(content, parse_float=Decimal)))
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"This is not LiteLLM's list of prices: {error}.") from None
    # Such a model is billed by token, and the list only estimates what an image comes to.
    estimated = {
        found[1] for profile, model, _ in entries if profile == "fal" and (found := _VARIANT.fullmatch(model))
    }
    listings: dict[str, ProviderListing] = {}
    for profile, model, entry in entries:
        if _VARIANT.fullmatch(model) or "*" in model or (profile == "fal" and model in estimated):
            continue
        listing = listings.setdefault(profile, ProviderListing())
        try:
            if ends := entry.get("deprecation_date"):
                successor = checked_text(str(entry.get("successor_model") or "")).removeprefix(
                    f"{entry['litellm_provider']}/"
                )
                listing.retirements[model] = Retirement(date=ends, successor=successor or None)
            prices = _prices(profile, model, entry)
            if prices and all(_is_known(Price(model=model, **price)) for price in prices):
                listing.prices[model] = prices
        except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError):
            # A malformed entry is one more whose price is in doubt.
            continue
    if not any(listing.prices for listing in listings.values()):
        raise InputError("This is not LiteLLM's list of prices: it has no price that can be used.")
    return Catalogue(date=today, sources=[LITELLM], providers=listings)


def _fal_price(unit: str, amount: Decimal) -> RawPrice | None:
    match unit.lower().removesuffix("s"):
        case "image":
            return {"kind": "image", "each": _text(amount)}
        case "megapixel":
            return {"kind": "image", "each": _text(amount), "unit": "megapixel"}
        case "video":
            return {"kind": "video", "each": _text(amount), "unless": ["seconds", "resolution"]}
        case "second" | "video_second":
            return {"kind": "video", "per_second": _text(amount), "unless": ["resolution", "audio"]}
    return None


def _unit_of(price: RawPrice) -> tuple[object, ...]:
    return price["kind"], price.get("unit"), "each" in price


def add_fal_prices(catalogue: Catalogue, reply: bytes) -> None:
    """fal gives one rate for a model. It stands where the list has none, or one rate in the same unit."""
    prices = catalogue.providers.setdefault("fal", ProviderListing()).prices
    try:
        for each in json.loads(reply, parse_float=Decimal)["prices"]:
            model, amount = checked_text(str(each["endpoint_id"])), Decimal(each["unit_price"])
            own = (
                _fal_price(str(each["unit"]), amount) if each["currency"] == CURRENCY and amount > 0 else None
            )
            if own and (each["unit_price"] is True or amount > MAX_UNITS):
                raise ValueError(f"{each['unit_price']} is no price")
            listed = prices.get(model, [])
            if own is None or any(_unit_of(price) != _unit_of(own) for price in listed):
                prices.pop(model, None)
            elif not listed:
                prices[model] = [own]
            elif len({price.get("each") or price["per_second"] for price in listed}) == 1:
                rate = {name: own[name] for name in ("each", "per_second") if name in own}
                prices[model] = [price | rate for price in listed]
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"fal's pricing API gave a reply that cannot be read: {error!r}.") from None
    if FAL not in catalogue.sources:
        catalogue.sources.append(FAL)


def to_json(catalogue: Catalogue) -> bytes:
    """A line for each model, so that a change of price shows in a diff."""
    text = json.dumps(catalogue.model_dump(mode="json", exclude_none=True), sort_keys=True)
    return re.sub(r'("[^"]+": (?:\[\{"|\{"date"))', r"\n\1", text).replace(" \n", "\n").encode() + b"\n"
