"""Mail, mailings, imports and exports, in Chromium and against a real worker."""

from email.message import EmailMessage

import pytest
from playwright.sync_api import expect

import shop
from tests.admin.browsing import follow, log_in, press, preview_import, serve, shows
from tests.support.site import wait_until


@pytest.fixture
def site(office):
    office.worker()
    return office


@pytest.fixture
def page(site, open_page):
    log_in(page := open_page(serve(site)))
    return page


def compose(site, page, people="email\na@example.com\n"):
    page.goto("/admin/mailings/new")
    page.get_by_label("Recipients").set_input_files(site.file("list.csv", people))
    page.get_by_label("Subject").fill("News")
    page.get_by_label("Text").fill("Hello")
    press(page, "Preview")


def test_a_failed_mail_is_replayed_and_arrives(site, page, mailbox):
    mailbox.answers = {"full@example.com": ["552 Mailbox full"]}
    message = EmailMessage()
    message["To"], message["Subject"] = "full@example.com", "Your order"
    shop.mail.send(message)
    wait_until(site.failed)
    page.reload()

    expect(page.locator("#failed")).to_contain_text("552 Mailbox full")
    press(page, "Replay")
    expect(page.get_by_text("Jobs replayed: 1")).to_be_visible()
    assert wait_until(lambda: mailbox.recipients) == ["full@example.com"]


def test_a_file_is_matched_previewed_imported_and_exported(site, page):
    page.get_by_role("link", name="Imports").click()
    page.get_by_label("File", exact=True).set_input_files(
        site.file("new.csv", "ref;Libellé;stock\nA;Bowl;2\nB;Cup;many\n")
    )
    press(page, "Preview")
    page.get_by_label("title").select_option("Libellé")
    press(page, "Continue")
    press(page, "Confirm the import")
    expect(page.get_by_text("Imported", exact=True)).to_be_visible()
    expect(page.get_by_text('The stock "many" is not a number.')).to_be_visible()

    page.get_by_role("link", name="Exports").click()
    page.get_by_label("Products").check()
    press(page, "Export")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text("utf-8-sig").splitlines()[1:] == ["A,Bowl,,2,"]


def test_a_mailing_is_previewed_tested_launched_and_followed(site, page, mailbox):
    page.goto("/admin/mailings/new")
    page.get_by_label("Recipients").set_input_files(
        site.file("list.csv", "email,name\na@example.com,One\n")
    )
    page.get_by_label("Subject").fill("News for {{ name }}")
    page.get_by_label("Text").fill("Hello")
    press(page, "Preview")
    expect(page.get_by_role("heading", name="News for One")).to_be_visible()
    page.get_by_label("Send a test to").fill("staff@example.com")
    press(page, "Send a test")
    expect(page.get_by_text("250 Queued as 7")).to_be_visible()
    press(page, "Launch the mailing")

    expect(page.get_by_text("Done", exact=True)).to_be_visible()
    assert mailbox.recipients == ["a@example.com", "staff@example.com"]


def test_a_mailing_that_is_launched_twice_goes_out_once(site, page, mailbox):
    compose(site, page)
    # The first click's request arrives, and the second click abandons its answer.
    page.route("**/mailings/new", lambda route: (route.fetch(), route.continue_()), times=1)
    press(page, "Launch the mailing")

    expect(page.get_by_text("Done", exact=True)).to_be_visible()
    assert "/mailings/1" in page.url and mailbox.recipients == ["a@example.com"]
    assert site.sql("SELECT count(*) FROM shop_mailings") == [(1,)]
    assert page.questions == ["Send this mailing now? Recipients: 1."]


def test_after_going_back_an_export_is_made_afresh_even_with_no_rows(site, page):
    page.goto("/admin/export")
    for number in (1, 2):
        page.get_by_label("Orders").check()
        page.get_by_label("From").fill("2020-01-01")
        press(page, "Export")
        page.wait_for_url(f"**/export/job/{number}")
        shows(page, "orders-2020-01-01-to-now")
        page.go_back()
    assert site.failed() == []


def test_a_mailing_that_changed_after_its_preview_is_shown_again(site, page):
    compose(site, page)
    page.get_by_label("Subject").fill("Other news")
    press(page, "Launch the mailing")

    shows(page, "changed after its preview")
    expect(page.get_by_role("heading", name="Other news")).to_be_visible()
    assert site.sql("SELECT id FROM shop_mailings") == []


def test_a_wrong_field_is_marked_and_the_draft_is_kept(site, page):
    compose(site, page)
    page.get_by_label("Sender").fill("news@")
    press(page, "Preview")

    expect(page.get_by_label("Sender")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Text")).to_have_value("Hello")
    shows(page, "Using list.csv")


def test_a_mailing_with_no_mail_sent_is_not_green(site, page, mailbox):
    mailbox.answers = {"a@example.com": ["552 Mailbox full"]}
    compose(site, page)
    press(page, "Launch the mailing")
    expect(page.locator(".heading .badge.critical")).to_have_text("Failed")


def test_an_import_with_every_row_refused_is_not_green(site, page):
    preview_import(site, page, "ref,title\nA,\n")
    expect(page.locator(".badge.critical")).to_have_text("Nothing to import")
    expect(page.get_by_role("button", name="Confirm the import")).to_have_count(0)


def test_a_column_that_is_matched_to_a_dash_is_left_alone(site, page):
    site.shop("import", "products", site.file("seed.csv", "ref,title,price\nA,Bowl,5\n"))
    preview_import(site, page, "ref,title,price\nA,Dish,9\n")
    page.get_by_text("Change the matching").click()
    page.get_by_label("price", exact=True).select_option("-")
    press(page, "Continue")
    press(page, "Confirm the import")

    expect(page.get_by_text("Imported", exact=True)).to_be_visible()
    assert site.sql("SELECT title, price FROM shop_products, shop_prices") == [("Dish", 5 * 10**6)]


def test_the_test_mail_says_when_the_environment_overrides_the_form(page, mailbox):
    page.goto("/admin/")
    follow(page, "Mail settings")
    page.get_by_label("Send a test to").fill("staff@example.com")
    press(page, "Send a test")
    shows(page, f"The test went through smtp://{mailbox.address}")
    expect(page.locator(".notice.good")).to_have_count(0)


def test_a_person_is_suppressed_looked_up_and_forgotten(site, page):
    compose(site, page)
    press(page, "Launch the mailing")
    expect(page.get_by_text("Done", exact=True)).to_be_visible()
    page.goto("/admin/mailings/people")
    for steps in (["Suppress"], ["Forget this person…", "Erase it"]):
        page.get_by_label("Address", exact=True).fill("A@example.com")
        for name in ("Look up", *steps):
            press(page, name)

    shows(page, "erased from: 2")
    expect(page.locator(".figures dd")).to_have_text("1")
    assert "a@example.com" not in str(site.sql("SELECT * FROM shop_mailing_recipients"))


def test_a_suppliers_list_is_asked_about_once(site, page):
    site.shop("import", "products", site.file("seed.csv", "ref,title\nA,Bowl\n"))

    def preview(price):
        page.goto("/admin/import")
        page.get_by_role("radio", name="Prices").check()
        page.get_by_label("File", exact=True).set_input_files(
            site.file("list.csv", f"Artikel;Preis;Geld\nA;{price};USD\n")
        )
        press(page, "Preview")

    preview("14,50")
    page.get_by_label("ref", exact=True).select_option("Artikel")
    page.get_by_label("price", exact=True).select_option("Preis")
    page.get_by_label("USD", exact=True).check()
    press(page, "Continue")
    press(page, "Confirm the import")
    shows(page, "saved as layout 1")
    preview("15,00")
    shows(page, "answers of layout 1")


def test_a_draft_outlasts_going_back_and_enter_sends_its_test(site, page, mailbox):
    compose(site, page)
    follow(page, "Mail settings")
    page.go_back()
    page.get_by_label("Send a test to").fill("staff@example.com")
    page.keyboard.press("Enter")
    shows(page, "The test mail was accepted")
    assert mailbox.recipients == ["staff@example.com"]
