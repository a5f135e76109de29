"""Prints a model's rates for today, from the genai-prices library. usage: PROVIDER URL MODEL

The library takes 100 MB to load, so it runs here for a moment and never in the service.
"""

import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from actors.usage.prices import PERIODS, Rate


def rates(where: dict[str, str], model: str, when: datetime) -> list[Rate]:
    """Found by asking for the price of a few more tokens of each kind, so that the library's own rules apply."""
    from genai_prices import Usage, calc_price

    def quote(input_tokens: int, **more: int) -> Any:
        return calc_price(Usage(input_tokens=input_tokens, **more), model, genai_request_timestamp=when, **where)  # type: ignore[call-overload]

    prices = vars(quote(1).model_price).values()
    found = []
    for above in sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))}):
        base = quote(above + 1).total_price
        kinds: tuple[dict[str, int], ...] = ({}, {"cache_read_tokens": 1}, {"cache_write_tokens": 1})
        fresh, read, write = (quote(above + 2, **kind).total_price - base for kind in kinds)
        output = quote(above + 1, output_tokens=1).total_price - base
        found.append(Rate(above, *map(float, (fresh, read, write, output, base - fresh * (above + 1)))))
    return found if any(rate.fresh or rate.output or rate.request for rate in found) else []


def main(provider: str, url: str, model: str) -> None:
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=1)
    times = [midnight + timedelta(days=period / PERIODS) for period in range(PERIODS)]
    day: list[list[Rate]] = []
    for where in [{"provider_id": provider}] if provider else [{"provider_api_url": url}, {}]:
        try:
            day = [rates(where, model, when) for when in times]
            break
        except LookupError:
            continue
    sys.stdout.buffer.write(msgspec.json.encode(day))


if __name__ == "__main__":
    main(*sys.argv[1:])
