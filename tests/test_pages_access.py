"""Signing in, and what the pages refuse."""

import time

import pytest
from fastapi.testclient import TestClient

from swanpath.runtime.settings import Settings
from swanpath.server.app import create_app
from swanpath.services.keys import Keyring
from swanpath.services.service import Service
from swanpath.web import guard
from swanpath.web.app import PAGES
from tests.support.api import answering_reports, ok, refusal, sqlite_only
from tests.support.pages import Page

OTHER_SITES = [
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site", "Origin": "http://testserver:81"},
    {"Origin": "http://elsewhere.test"},
    {"Origin": "null"},
]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with answering_reports(
        Service(Settings(home=tmp_path_factory.mktemp("keys"), api_keys="first, second"))
    ) as service:
        yield create_app(service)


@pytest.fixture
def browser(app):
    return TestClient(app, follow_redirects=False)


def sign_in(browser, key, headers=None, **query):
    return browser.post("/ui/sign-in", data={"key": key}, params=query, headers=headers)


def test_every_page_and_form_asks_for_a_key(browser):
    for module in PAGES:
        for route in (one for one in module.router.routes if one.path[1:] not in guard.OPEN_PAGES):
            answer = browser.request(*route.methods, f"/ui{route.path}")
            assert answer.status_code == 303
            assert "/sign-in" in answer.headers["location"]
    assert browser.get("/ui/static/pages.css").status_code == 200


def test_a_key_opens_the_pages_but_its_cookie_does_not_open_the_api(browser):
    assert "not one of this server's keys" in Page(sign_in(browser, "firs"), 403).text
    answer = sign_in(browser, "second", {"Origin": "https://testserver"})
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(answer.headers["set-cookie"].split("; "))
    token = sign_in(browser, "second").cookies[guard.COOKIE]
    assert "second" not in token
    assert "Sign out" in Page(browser.get("/ui/")).text
    refusal(browser.get("/datasets", headers={"Cookie": f"{guard.COOKIE}={token}"}), 401)
    browser.post("/ui/sign-out")
    assert browser.get("/ui/").status_code == 303


@pytest.mark.parametrize(
    ("then", "place"),
    [("channels?by=campaign", "./channels?by=campaign"), ("//elsewhere.test?", "./")],
)
def test_signing_in_leads_back_only_to_a_page(browser, then, place):
    assert sign_in(browser, "first", then=then).headers["location"] == place


def test_a_session_ends_with_its_time_or_its_key(app):
    service, token = app.state.service, guard.new_session("first", time.time())
    assert guard.key_of_session(token, service.keyring)
    assert not guard.key_of_session(token, Keyring(service.database, ["second"]))
    expired = guard.new_session("first", time.time() - guard.SESSION_SECONDS - 1)
    for bad in (expired, f"9{token}", "", "é.é"):
        assert not guard.key_of_session(bad, service.keyring)


def test_a_signed_in_browser_sends_no_form_for_another_site(browser):
    sign_in(browser, "first")
    for headers in OTHER_SITES:
        assert "another site" in Page(browser.post("/ui/demo", headers=headers), 403).text
        Page(sign_in(browser, "first", headers), 403)
    assert browser.get("/ui/", headers=OTHER_SITES[0]).status_code == 200


@sqlite_only
def test_with_no_keys_another_site_can_write_through_neither_pages_nor_api(client):
    for headers in OTHER_SITES:
        Page(client.post("/ui/demo", headers=headers), 403)
        assert "another site" in refusal(client.post("/imports", content="a", headers=headers), 403)
    assert ok(client.get("/datasets"))["items"] == []
    assert "Load the demo" in Page(client.get("/ui/sign-in")).text


def test_every_answer_has_a_policy_and_the_api_document_has_no_page(browser):
    for path in ("/ui/", "/ui/sign-in", "/ui/static/pages.js", "/ui/static/none"):
        policy = browser.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert not [path for path in ok(browser.get("/openapi.json"))["paths"] if "/ui" in path]
