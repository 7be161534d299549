"""The catalog's recurring tasks."""

from decimal import Decimal, InvalidOperation

from sqlalchemy import select, update

import shop
from shop.catalog.models import Combination, Currency, Price, Sale, SaleProduct, utc_now
from shop.texts import Text

_RATES_URL = "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-daily.xml"
_LARGEST_ANSWER = 2**20


@shop.recurring("* * * * *", name="sale-check")
def check_sales() -> None:
    """Turns promo prices on and off, for the sales that start or end.

    No other price is touched, so a promo that was set by hand stays as it is.
    """
    moment = utc_now()
    has_begun = Sale.starts_at.is_(None) | (Sale.starts_at <= moment)
    is_on = has_begun & (Sale.ends_at.is_(None) | (Sale.ends_at > moment))
    with shop.transaction() as session:
        turning = list(
            session.scalars(select(Sale).where((Sale.active & ~is_on) | (~Sale.active & is_on)))
        )
        if not turning:
            return
        for sale in turning:
            sale.active = not sale.active
        session.flush()
        on_sale = select(Combination.id).join(
            SaleProduct, SaleProduct.product_id == Combination.product_id
        )
        concerned = on_sale.where(SaleProduct.sale_id.in_([sale.id for sale in turning]))
        # A product may be in a second sale, which goes on.
        still_on = Price.combination_id.in_(on_sale.join(Sale).where(Sale.active))
        session.connection().execute(
            update(Price)
            .where(Price.combination_id.in_(concerned))
            .values(promo=still_on & Price.promo_price.is_not(None))
        )


@shop.recurring("", name="currency-rates")
def update_rates() -> None:
    """Overwrites the exchange rates with those of the European Central Bank."""
    per_euro = _read_rates(shop.setting("currency_rates_url", _RATES_URL))
    with shop.transaction() as session:
        currencies = list(session.scalars(select(Currency)))
        default = next((each.code for each in currencies if each.is_default), None)
        if default not in per_euro:
            raise shop.UserFacingError(Text("The rates have no {}, the default currency.", default))
        for currency in currencies:
            if currency.code in per_euro:
                currency.rate = round(per_euro[currency.code] / per_euro[default], 6)


def _read_rates(url: str) -> dict[str, Decimal]:
    import httpx
    from defusedxml.ElementTree import ParseError, fromstring

    try:
        body = b""
        with httpx.stream("GET", url, timeout=20, follow_redirects=True) as response:
            for block in response.raise_for_status().iter_bytes():
                if len(body := body + block) > _LARGEST_ANSWER:
                    raise ValueError
        cubes = [each.attrib for each in fromstring(body).iter() if "currency" in each.attrib]
        rates = {cube["currency"]: Decimal(cube["rate"]) for cube in cubes}
        if not rates or not all(0 < rate < 10**9 for rate in rates.values()):
            raise ValueError
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise shop.UserFacingError(
            "The exchange rates could not be fetched. Check the setting currency_rates_url."
        ) from error
    except (ParseError, ValueError, KeyError, InvalidOperation) as error:
        raise shop.UserFacingError(
            "The answer is not the European Central Bank's daily XML, and no rate was changed."
        ) from error
    return {**rates, "EUR": Decimal(1)}
