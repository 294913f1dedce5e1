"""Working through the list in Chromium. The results are made up, so that each case is exactly what a test needs."""

import re

from playwright.sync_api import expect

from testkit.peers import http
from tests.web.conftest import basic


def ready(page, name):
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator("#sign button")).to_be_enabled()


def test_a_double_click_on_acknowledge_takes_one_case_off_and_can_be_undone(console, log_in):
    site = console()
    for study in "123":
        site.add(study, "urgent")
    page = log_in(site.url, "ann")
    buttons = page.get_by_role("button", name="Acknowledge")
    place = buttons.nth(1).bounding_box()
    buttons.first.dblclick(delay=150)
    expect(page.locator(".done")).to_have_count(1)
    assert (list(site.listed()), buttons.nth(1).bounding_box()) == (["2", "3"], place)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".done")).to_have_count(0)
    assert list(site.listed()) == ["1", "2", "3"]


def test_the_second_half_of_a_double_press_does_not_act_on_the_page_that_the_first_opened(console, log_in):
    site = console()
    for study in "123":
        site.add(study, "urgent", PatientName=f"Patient{study}")
    page = log_in(site.url, "ann")
    page.clock.install(time=0)
    page.clock.pause_at(1000)

    def let_time_pass():
        page.locator(".stage .alarm").first.wait_for()  # the made-up image has failed to load
        page.clock.run_for(1000)

    page.keyboard.press("n")
    let_time_pass()
    page.keyboard.press("a")
    expect(page.locator("h1")).to_have_text("Patient2")
    page.wait_for_load_state()
    page.keyboard.press("a")
    let_time_pass()
    assert list(site.listed()) == ["2", "3"]
    page.get_by_role("button", name="Acknowledge").click()
    page.wait_for_url(re.compile("/list"))
    expect(page.get_by_role("button", name="Acknowledge")).to_be_disabled()
    assert list(site.listed()) == ["3"]


def test_a_case_that_an_earlier_revision_listed_says_so_and_one_key_does_not_dismiss_it(console, log_in):
    site = console()
    site.add("1", "urgent", PatientID="wrong", PatientName="Wrong")
    site.add("1", "none", PatientID="right", PatientName="Right")
    page = log_in(site.url, "ann")
    expect(page.locator(".cases")).to_contain_text("In revision 1, since replaced, which bore another patient's ID")
    page.keyboard.press("n")
    ready(page, "Right")
    page.keyboard.press("a")
    expect(page.locator("#message")).to_contain_text("Press S")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="revision 1", exact=True).click()
    expect(page.locator(".banner h2")).to_contain_text("Urgent")
    expect(page.locator("aside")).to_contain_text("Its reports bore the patient ID wrong")
    expect(page.locator(".actions button")).to_have_count(0)
    assert site.listed() == {"1": "urgent"}


def test_an_open_page_cannot_dismiss_images_that_failed_meanwhile_and_their_eye_can_be_graded(console, log_in):
    site = console()
    site.add("1", "routine", PatientName="Failing")
    page = log_in(site.url, "ann", "/study?uid=1")
    site.add_failing("1")
    expect(page.locator("#stale")).to_be_visible()
    for button in (page.get_by_role("button", name="Acknowledge"), page.locator("#sign button")):
        button.click()
        expect(page.locator("#message")).to_contain_text("could not be analysed")
        page.keyboard.press("Escape")
    assert site.listed() == {"1": "review"}

    page.reload()
    page.locator(".eye[data-side=L]").get_by_label("late, wet").check()
    page.get_by_role("button", name="Sign S").click()
    page.wait_for_url(re.compile("/list"))
    page.goto(f"{site.url}/study?uid=1")
    expect(page.locator(".deciding")).to_contain_text("Left eye: Late AMD")
    assert site.listed() == {}


def test_the_second_of_two_graders_is_refused_and_keeps_what_they_typed(console, log_in):
    site = console()
    site.add("1", "urgent", PatientName="Shared")
    page = log_in(site.url, "ann", "/study?uid=1")
    page.get_by_label("Comment").fill("my reading")
    site.sign("bob", "1", "intermediate", "routine")
    page.locator("#sign button").click()
    expect(page.locator("#message")).to_contain_text("graded by bob after you opened it")
    expect(page.get_by_label("Comment")).to_have_value("my reading")


def test_a_second_grader_is_blind_and_a_third_settles_the_difference(console, log_in):
    site = console(second_grading=True)
    site.add("1", "urgent", PatientName="Disputed")
    site.sign("ann", "1", "late", "urgent", "a telling comment")
    for path in ("/list?queue=blind", "/search", "/study?uid=1", "/record?uid=1"):
        main = http.get(site.url + path, auth=basic("bob")).text.partition("<main>")[2]
        assert "Disputed" in main
        assert re.findall(r"chip urgent|Late AMD|telling|Urgent referral|checked>(?!skip)", main) == [], path
    for path in ("/page.pdf?uid=1", "/kept/picture?uid=1&record=0&side=R"):
        assert http.get(site.url + path, auth=basic("bob")).status_code == 403

    page = log_in(site.url, "bob", "/list?queue=blind")
    page.keyboard.press("n")
    ready(page, "Disputed")
    page.keyboard.press("s")
    expect(page.locator("#message")).to_contain_text("Choose a grade first")
    page.keyboard.type("10s")
    page.wait_for_url(re.compile("/list"))
    assert site.listed() == {"1": "urgent"}

    page = log_in(site.url, "staff", "/list?queue=arbitration")
    page.keyboard.press("n")
    ready(page, "Disputed")
    expect(page.locator(".card .given")).to_contain_text(["a telling comment", "second, blind"])
    page.get_by_label("late, wet").check()
    page.get_by_label("absent").check()
    page.keyboard.press("s")
    page.wait_for_url(re.compile("/list"))
    page.goto(f"{site.url}/study?uid=1")
    expect(page.locator(".banner")).to_contain_text(re.compile("Urgent.*signed by staff", re.DOTALL))
    assert site.listed() == {}


def test_a_lower_referral_than_the_grades_call_for_needs_a_reason(console):
    site = console()
    site.add("1", "routine")
    url, form = f"{site.url}/sign?uid=1&revision=1&version=0", {"R.grade.amd": "late", "R.referral": "none"}
    assert "call for urgent" in http.post(url, form, auth=basic("ann")).text
    assert "Choose a grade" in http.post(url, {"R.grade.amd": "R9"}, auth=basic("ann")).text
    assert site.listed() == {"1": "routine"}
    assert http.post(url, form | {"comment": "an old scar"}, auth=basic("ann")).ok
    assert site.listed() == {}


def test_a_case_that_the_node_missed_is_named_with_how_it_was_found(console):
    site = console(quality_percent=100)
    site.add("1", "none", PatientName="Missed")
    site.sign("ann", "1", "late", "urgent")
    page = http.get(f"{site.url}/accuracy", auth=basic("ann")).text
    assert re.search(r"<b>0.0%</b>sensitivity.*Missed.*In the random sample", page, re.DOTALL)
    assert ",signed by ann,True," in http.get(f"{site.url}/results.csv", auth=basic("it")).text
