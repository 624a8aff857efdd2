"""Answering an order's dialog."""

from playwright.sync_api import expect


def confirm(page, outcome, **fields):
    dialog = page.get_by_role("dialog")
    for label, text in fields.items():
        dialog.get_by_label(label).fill(text)
    dialog.locator("button.primary").click()
    expect(page.get_by_role("status")).to_contain_text(outcome)
    expect(dialog).to_be_hidden()
