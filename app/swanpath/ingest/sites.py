"""What an address says: its site, its tags, and whether it is a payment provider's."""

import re
from collections.abc import Sequence
from urllib.parse import unquote_plus

import polars as pl

from swanpath.domain import limits
from swanpath.ingest.cells import mapped
from swanpath.ingest.channels import NO_ORIGIN, fits

# A site stands for its subdomains too.
PAYMENT_PROVIDERS = (
    "paypal paypal.com paypal.me stripe.com klarna klarna.com klarnapayments.com adyen.com "
    "adyenpayments.com mollie.com sofort.com afterpay.com clearpay.co.uk affirm.com sezzle.com "
    "zip.co braintreegateway.com squareup.com worldpay.com sagepay.com opayo.co.uk checkout.com "
    "authorize.net 2checkout.com payu.* razorpay.com mercadopago.* ideal.nl giropay.de trustly.com "
    "paysafe.com skrill.com alipay.com venmo.com gocardless.com paddle.com cardinalcommerce.com "
    "arcot.com pay.google.com pay.amazon.* payments.amazon.* pay.shopify.com checkout.shopify.com "
    "shop.app 3dsecure.* 3ds.*"
).split()

_HOST = r"^(?:(?:[a-z][a-z0-9+.-]*:)?//)?(?:[^/@?#]*@)?(?:www\.)?([^/:?#\s]+)"
# Under these endings, the name before them is the site.
_SITE = re.compile(
    r"[^.]+\.((com?|org|net|ac|gov|edu|ne|or)\.[a-z]{2}|myshopify\.com|github\.io|blogspot\.com"
    r"|wordpress\.com|substack\.com|wixsite\.com|netlify\.app|vercel\.app|herokuapp\.com|[^.]+)$"
)


def hosts_of(addresses: pl.Series) -> pl.Series:
    """Without `www.`. Null for a path alone."""
    hosts = addresses.str.to_lowercase().str.extract(_HOST).str.head(limits.TEXT_LENGTH)
    is_none = hosts.is_in([*NO_ORIGIN, "$direct", "undefined"]) | hosts.str.contains("[\0=]")
    return hosts.set(is_none.fill_null(False), None)


def sites_of(hosts: pl.Series) -> pl.Series:
    """shop.example.co.uk and example.co.uk are one site."""
    return mapped(hosts, lambda host: site[0] if (site := _SITE.search(host)) else host)


def among(hosts: pl.Series, sites: Sequence[str]) -> pl.Series:
    """`sites` may be written as addresses, and with `*` for any text."""
    names = hosts_of(pl.Series(sites, dtype=pl.String)).drop_nulls()
    patterns = [form for name in names for form in (name, f"*.{name}")]
    found = mapped(hosts, lambda host: bool(patterns) and fits(host, *patterns), pl.Boolean)
    return found.fill_null(False)


def parameter(addresses: pl.Series, name: str) -> pl.Series:
    written = addresses.str.extract(rf"(?i)(?:^|[?&#]){name}=([^&#]+)")
    return mapped(
        written,
        lambda text: unquote_plus(text).replace("\0", "").strip()[: limits.TEXT_LENGTH] or None,
    )
