"""Logins, roles, and what other sites may not do."""

import re

import pytest
from playwright.sync_api import expect

from amdnode.config.file import load_config
from amdnode.demo.pacs import free_port
from amdnode.support.errors import UserError
from amdnode.support.passwords import hashed
from amdnode.web.logins import Logins
from amdnode.web.server import build
from testkit.console import serving_bench
from testkit.harness import write_config
from testkit.peers import certificates, http
from testkit.tools import amdnode
from tests.web.conftest import PASSWORD, ROLES, basic

HTML = {"Accept": "text/html"}


@pytest.fixture
def site(console):
    """It has one urgent study."""
    bench = console()
    bench.add("1.1", "urgent", PatientName="Secret^Name")
    return bench


def test_no_address_but_health_and_login_answers_without_a_login(site):
    paths = build(site.service).openapi()["paths"]
    assert len(paths) > 25
    for path, methods in paths.items():
        for method in methods if path not in ("/healthz", "/login", "/logout") else ():
            url = f"{site.url}{path}?uid=1.1&revision=1"
            assert http.request(method, url).status_code == 401, path
            sent_on = http.request(method, url, headers=HTML)
            assert "Password" in sent_on.text
            assert "Secret" not in sent_on.text
    assert site.status()["listed"]["urgent"] == 1


def test_each_role_reaches_its_own_pages_alone(site):
    allowed = {
        "GET /list": {"ann"},
        "GET /study?uid=1.1": {"ann", "it"},  # an operator is sent on to its deliveries
        "GET /picture?uid=1.1&revision=1&image=1": {"ann"},
        "GET /page.pdf?uid=1.1": {"ann"},
        "POST /acknowledge?uid=1.1&revision=9": {"ann"},
        "POST /sign?uid=1.1&revision=9&version=0": {"ann"},
        "GET /search?q=secret": {"ann", "it"},
        "GET /figures": {"ann", "it"},
        "GET /results.csv": {"it"},
        "GET /audit": {"it"},
        "POST /send-again?uid=1.1&destination=PACS": {"it"},
        "GET /session": {"ann", "it", "cam"},
        "GET /metrics": {"it", "monitor"},
        "POST /dicom-web/studies": {"gateway"},
    }
    for request, names in allowed.items():
        method, path = request.split()
        answers = {name: http.request(method, site.url + path, auth=basic(name)).status_code for name in ROLES}
        expected = names | ({"bob"} if "ann" in names else set()) | (set() if "gateway" in names else {"staff"})
        assert {name for name, status in answers.items() if status != 403} == expected, request
        assert max(answers.values()) < 500, request
    assert "refused,cam,,,GET /list needs the role grader" in http.get(f"{site.url}/audit.csv", auth=basic("it")).text


def test_foreign_hosts_and_other_sites_are_turned_away(site):
    for method, headers, status in [
        ("GET", {"Host": "rebound.example"}, 421),
        ("GET", {"Host": "localhost.example:80"}, 421),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Origin": "http://elsewhere.example"}, 403),
        ("POST", {"Origin": "http://127.0.0.1:1"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("POST", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 403),
    ]:
        path = "list" if method == "GET" else "acknowledge?uid=1.1"
        assert http.request(method, f"{site.url}/{path}", headers=headers, auth=basic("staff")).status_code == status
    assert site.status()["listed"]["urgent"] == 1
    assert http.post(f"{site.url}/acknowledge?uid=1.1", auth=basic("staff")).status_code == 200
    assert site.status()["listed"]["urgent"] == 0


def test_a_login_returns_to_the_page_asked_for_and_a_logout_ends_the_session(site, log_in):
    page = log_in(site.url, "ann", "/search?q=secret")
    expect(page.locator(".patient")).to_have_text("Secret, Name")
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"]
    page.get_by_role("button", name="Log out").click()
    page.get_by_label("Password").wait_for()
    page.go_back()
    page.get_by_label("Password").wait_for()
    assert http.get(f"{site.url}/list", cookies={cookie["name"]: cookie["value"]}).status_code == 401
    for elsewhere in ("//elsewhere.example", "/\\elsewhere.example", "http://elsewhere.example"):
        form = {"name": "ann", "password": PASSWORD}
        sent_on = http.post(f"{site.url}/login", params={"next": elsewhere}, data=form, allow_redirects=False)
        assert sent_on.headers["Location"] == "/"


def test_an_open_page_hides_its_patient_when_the_session_has_ended(site, log_in):
    page = log_in(site.url, "ann", "/study?uid=1.1")
    page.clock.install()
    page.reload()
    page.context.clear_cookies()
    page.clock.run_for(15_000)
    expect(page).to_have_url(re.compile("/login"), timeout=30_000)
    expect(page.get_by_label("Password")).to_be_visible()
    assert "Secret" not in page.content()


def test_a_session_ends_when_idle_however_often_its_page_polls(site):
    now = [0]
    logins, user = Logins(site.config.console, None, lambda: now[0]), site.config.console.users[1]
    token = logins.open_session(user)
    for now[0], active, is_live in [(800, True, True), (1600, False, True), (1701, True, False)]:
        assert (logins.session_user(token, active=active) is user) == is_live


def test_guessing_is_limited_and_recorded_without_what_was_typed(site):
    def attempt(name, password):
        return http.post(f"{site.url}/login", data={"name": name, "password": password}).status_code

    assert [attempt("ann", "wrong") for _ in range(6)] == [403] * 5 + [429]
    assert (attempt("ann", PASSWORD), http.get(f"{site.url}/list", auth=basic("ann")).status_code) == (429, 429)
    assert (attempt("my password", ""), http.get(f"{site.url}/list", auth=basic("bob")).status_code) == (403, 200)
    trail = http.get(f"{site.url}/audit.csv", params={"action": "login failed"}, auth=basic("it")).text
    assert (trail.count("login failed,ann"), trail.count("unknown user"), "my password" in trail) == (5, 1, False)


def test_errors_are_pages_with_a_way_back(site):
    for path, status, words in [
        ("/nowhere", 404, "no such page"),
        ("/study?uid=9", 404, "no such study"),
        ("/study?uid=1.1&revision=7", 404, "no such revision"),
        ("/list?page=0", 400, "not valid"),
        ("/figures?from=2026-02-01&to=2026-01-01", 400, "is after the last"),
        (f"/search?q={'a' * 300}", 400, "at most"),
    ]:
        answer = http.get(site.url + path, auth=basic("staff"), headers=HTML)
        assert (answer.status_code, words in answer.text, "Back to the start" in answer.text) == (status, True, True)


def test_with_only_a_metrics_user_no_patient_shows_and_the_page_says_how_to_make_a_user(tmp_path):
    users = [{"name": "monitor", "password_hash": hashed("m"), "role": "metrics"}]
    with serving_bench(tmp_path, console={"users": users}) as site:
        assert "amdnode password" in http.get(f"{site.url}/list", headers=HTML).text
        assert "amdnode password" in http.get(f"{site.url}/list").text
        assert http.get(f"{site.url}/list", auth=("monitor", "m")).status_code == 403
        assert http.get(f"{site.url}/metrics").status_code == 200


def test_a_user_with_no_role_has_basic_over_tls_and_a_secure_cookie(tmp_path):
    certificates(tmp_path)
    made = amdnode("password", input="correct horse\n").stdout.split('"')[1]
    console = {"tls": {"certificate": "node.pem", "key": "node.key"}, "users": [{"name": "a", "password_hash": made}]}
    with serving_bench(tmp_path, console=console) as site:
        url, options = site.url.replace("http", "https"), {"verify": tmp_path / "ca.pem", "allow_redirects": False}
        for path in ("", "metrics", "list", "list.csv", "audit"):
            assert http.get(f"{url}/{path}", auth=("a", "correct horse"), **options).status_code == 200
        assert "Basic" in http.get(f"{url}/list", auth=("a", "wrong"), **options).headers["WWW-Authenticate"]
        logged_in = http.post(f"{url}/login", data={"name": "a", "password": "correct horse"}, **options)
        assert "Secure" in logged_in.headers["Set-Cookie"]


def test_two_users_of_one_name_are_refused(tmp_path):
    user = {"name": "ann", "password_hash": hashed("a")}
    with pytest.raises(UserError, match='two users are called "ann"'):
        load_config(write_config(tmp_path, free_port(), console={"users": [user, user]}))
