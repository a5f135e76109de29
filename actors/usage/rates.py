"""A program that prints a model's rates for today as JSON, from the genai-prices library.

usage: python -m actors.usage.rates PROVIDER URL MODEL

The library takes 100 MB to load, so it runs here for a moment, and never in an actor.
"""

import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from actors.usage.prices import PERIODS_PER_DAY, DayRates, Rate


def find_tiers(provider: dict[str, str], model: str, when: datetime) -> list[Rate]:
    """Return a model's tiers at a time, or none if it is listed as free. Raise LookupError if it is not listed.

    `provider` holds the library's arguments that name the provider. Each rate is measured as the price of one more
    token of its kind, so that the library's own rules apply.
    """
    from genai_prices import Usage, calc_price  # Late, so that importing this module stays cheap.

    def quote(input_tokens: int, **other_tokens: int) -> Any:
        usage = Usage(input_tokens=input_tokens, **other_tokens)
        return calc_price(usage, model, genai_request_timestamp=when, **provider)  # type: ignore[call-overload]

    tier_starts = {0}
    for price in vars(quote(1).model_price).values():
        tier_starts.update(tier.start for tier in getattr(price, "tiers", ()))

    tiers = []
    for start in sorted(tier_starts):
        base_tokens = start + 1
        base_price = quote(base_tokens).total_price
        uncached = quote(base_tokens + 1).total_price - base_price
        tiers.append(
            Rate(
                above_tokens=start,
                per_uncached_token=float(uncached),
                per_cache_read_token=float(quote(base_tokens + 1, cache_read_tokens=1).total_price - base_price),
                per_cache_write_token=float(quote(base_tokens + 1, cache_write_tokens=1).total_price - base_price),
                per_output_token=float(quote(base_tokens, output_tokens=1).total_price - base_price),
                per_request=float(base_price - uncached * base_tokens),
            )
        )
    has_price = any(rate.per_uncached_token or rate.per_output_token or rate.per_request for rate in tiers)
    return tiers if has_price else []


def main(provider_id: str, url: str, model: str) -> None:
    """Print the rates. With no provider, look for one by the URL, and then by the model's name alone."""
    day_start = datetime.now(UTC).replace(hour=0, minute=0, second=1)
    times = [day_start + timedelta(days=period / PERIODS_PER_DAY) for period in range(PERIODS_PER_DAY)]
    candidates = [{"provider_id": provider_id}] if provider_id else [{"provider_api_url": url}, {}]

    day_rates: DayRates = []
    for provider in candidates:
        try:
            day_rates = [find_tiers(provider, model, when) for when in times]
            break
        except LookupError:
            continue
    sys.stdout.buffer.write(msgspec.json.encode(day_rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
