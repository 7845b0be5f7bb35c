"""The usual names of columns, in GA4, Snowplow, Segment, ChannelAttribution, Criteo and by hand."""

import re

from swanpath.schemas.imports import Role

_CURRENCY_NOTE = re.compile(r"\s*[(\[](in )?([$€£¥]|usd|eur|gbp|chf|cad|aud|jpy)[)\]]$")
SHOPIFY_COLUMNS: dict[Role, str | None] = {
    "user_id": "Email",
    "order_id": "Name",
    "value": "Total",
    "source": None,
}

USUAL_CATEGORIES = re.compile(r"cat\d")
IN_UTC = re.compile(r".*(utc|tstamp)")
# A data frame's index, which says nothing about its row.
ROW_NUMBERS = re.compile(r"|unnamed\d+|index|row|rownumber")


def plain(name: str) -> str:
    """Without letter case, spaces or punctuation, so that `Customer ID` is `customer_id`."""
    return re.sub(r"[\W_]+", "", _CURRENCY_NOTE.sub("", name.casefold()))


def _names(listed: str) -> list[str]:
    return [plain(name) for name in listed.split()]


def _tagged(part: str, segment_part: str) -> str:
    """Where the trackers keep one part of a visit's tagging. That of the user's first visit, which
    GA4 repeats on every row, comes last."""
    return (
        f"collected_traffic_source.manual_{part} collected_traffic_source.manual_{part}_name "
        f"session_traffic_source_last_click.manual_campaign.{part} session_{part} "
        f"session_traffic_source_last_click.manual_campaign.{part}_name utm_{part} mkt_{part} "
        f"context.campaign.{segment_part} {part} {part}_name traffic_source.{segment_part}"
    )


# For each role, the first name that the file has is taken.
USUAL: dict[Role, list[str]] = {
    "journey_id": _names("journey_id journey path_id sequence_id jid"),
    # A device's id comes before an account's, which most rows of a tracker's log lack.
    "user_id": _names(
        "user_pseudo_id domain_userid anonymous_id user_id uid customer_id visitor_id "
        "full_visitor_id client_id cookie cookie_id person_id id_cust user customer visitor"
    ),
    "event_id": _names("event_id message_id insert_id"),
    "order_id": _names(
        "order_id transaction_id ecommerce.transaction_id tr_orderid properties.order_id "
        "conversion_id order_number"
    ),
    "time": _names(
        "event_timestamp derived_tstamp collector_tstamp timestamp timestamp_utc event_time "
        "datetime time time_utc touch_time touchpoint_time click_timestamp click_time "
        "session_start_time visit_start_time ts occurred_at order_time ordered_at created_at"
    ),
    "date": _names("date event_date day touch_date visit_date order_date"),
    "position": _names("position touch_position touch_number touch_index step touch_order"),
    "event": _names("event_name event"),
    "type": _names("event_type interaction interaction_type type"),
    "channel": _names(
        "channel marketing_channel channel_name channel_group channel_grouping "
        "session_default_channel_group session_default_channel_grouping default_channel_group "
        "default_channel_grouping session_primary_channel_group primary_channel_group touchpoint"
    ),
    "source": _names(_tagged("source", "source") + " traffic_source"),
    "medium": _names(_tagged("medium", "medium")),
    "source_medium": _names("session_source_medium source_medium"),
    # For the rows that have no source and no medium.
    "other_source": _names("refr_source session_traffic_source_last_click.manual_campaign.source"),
    "other_medium": _names("refr_medium session_traffic_source_last_click.manual_campaign.medium"),
    "click_id": _names("gclid collected_traffic_source.gclid"),
    "campaign": _names(_tagged("campaign", "name") + " campaign_id"),
    "cost": _names("cost spend ad_cost ad_spend amount_spent"),
    "converted": _names(
        "converted conversion is_conversion is_converted has_converted sale purchased purchase "
        "conv is_purchase is_order has_purchased conversions transactions purchases orders"
    ),
    "converted_at": _names("converted_at conversion_timestamp conversion_time conversion_date"),
    "conversion_delay": _names("time_delay_for_conversion conversion_delay"),
    "value": _names(
        "total_conversion_value conversion_value conv_value ecommerce.purchase_revenue "
        "purchase_revenue tr_total properties.revenue revenue sales_amount_in_euro order_value "
        "order_total transaction_revenue total_revenue total_value properties.total total "
        "event_value_in_usd properties.value value amount"
    ),
    "currency": _names("currency currency_code tr_currency properties.currency"),
    "count": _names("count journeys total_paths total_journeys paths"),
    "path": _names(
        "path channel_path channel_grouping_path mcf_channel_grouping_path conversion_path "
        "basic_channel_grouping_path default_channel_grouping_path source_medium_path source_path "
        "default_channel_group_path primary_channel_group_path "
        "medium_path campaign_path channels touchpoints journey"
    ),
    "conversions": _names("total_conversions conversions key_events conv purchases transactions"),
    "nulls": _names(
        "total_null total_nulls null nulls conv_null non_conversions no_conversions "
        "total_non_conversions non_converting not_converted"
    ),
    "touchpoints": _names("touchpoints"),
    "context": _names("context"),
}

CRITEO = set(_names("uid timestamp campaign conversion conversion_timestamp conversion_id"))
# Its `channel` says browser or server, and its `context.*` describes the page.
SEGMENT = set(_names("anonymous_id message_id"))
WEB_TRACKERS = SEGMENT | set(_names("user_pseudo_id domain_userid derived_tstamp collector_tstamp"))
FIRST_VISIT_SOURCE, FIRST_VISIT_CAMPAIGN = _names("traffic_source.source traffic_source.name")
# Elsewhere a bare `id` is a row number, or that of a session.
OWN_EVENTS = set(_names("id user_id type time"))
TIMES_OF_ORDERS = _names("order_date order_time purchase_date purchase_time ordered_at")
# Its `Name` is the order's, and its `Source` the till.
SHOPIFY_ORDERS = {plain(name) for name in ("Name", "Email", "Lineitem name")}
USUAL_QUANTITIES = _names("time_since_last_click")
