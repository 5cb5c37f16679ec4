"""The page object of the explorer."""

import re
from urllib.parse import urlencode

from playwright.sync_api import expect

_FAILED_REQUEST_PATTERN = re.compile(r"Failed to load resource: .* status of (\d+)")


class ExplorerPage:
    """One browser tab, with the steps that the tests share."""

    def __init__(self, page, base_url):
        self.page = page
        self.base_url = base_url
        self.unexpected_errors = []
        self.external_urls = []
        self.predicted_label = page.locator(".predicted-label")
        self.prediction = page.locator(".prediction")
        self.plot = page.locator(".plot")
        self.title = page.locator(".title")
        self.dialog = page.locator("dialog").last
        self.notification = page.locator(".notification")
        self.neighbor_ids = page.locator(".neighbors tbody th button")
        self.neighbor_markers = page.locator(".overlay .neighbor")
        self.query_cells = page.locator(".neighbors tr:has(.query-header) .value")
        self.k_input = page.get_by_label("k, as a number")
        self._allowed_statuses = set()
        page.on("console", self._record_console_message)
        page.on("pageerror", lambda error: self.unexpected_errors.append(str(error)))
        page.on("request", self._record_request)

    def _record_console_message(self, message):
        match = _FAILED_REQUEST_PATTERN.match(message.text)
        is_allowed = match is not None and int(match[1]) in self._allowed_statuses
        if message.type == "error" and not is_allowed:
            self.unexpected_errors.append(message.text)

    def _record_request(self, request):
        if not request.url.removeprefix("blob:").startswith((self.base_url, "data:")):
            self.external_urls.append(request.url)

    def allow_statuses(self, *statuses):
        """Declare the error responses that the test provokes. Chromium logs each one as a console error."""
        self._allowed_statuses.update(statuses)

    def open_model(self, name):
        self.page.goto(f"{self.base_url}/?{urlencode({'model': name})}")
        self.wait_for_prediction()

    def wait_for_prediction(self):
        expect(self.predicted_label.locator(".badge")).to_be_visible()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def click_button(self, name):
        self.get_button(name).click()

    def get_field(self, title):
        """Return the control of the field `title`. One in a dialog takes precedence."""
        fields = self.page.locator(".field", has=self.page.get_by_title(title, exact=True))
        return fields.locator("input, select, textarea").last

    def choose_file(self, button_name, payload):
        with self.page.expect_file_chooser() as chooser:
            self.click_button(button_name)
        chooser.value.set_files(payload)

    def set_query(self, k, **values):
        """Enter a query, and wait until its prediction is displayed."""
        for name, value in values.items():
            self.get_field(name).fill(str(value))
        self.k_input.fill(str(k))
        expect(self.query_cells).to_contain_text([str(value) for value in values.values()])
        expect(self.neighbor_markers).to_have_count(k)

    def click_plot(self, x_fraction, y_fraction):
        """Click in the plot, at fractions of its size from the top left."""
        area = self.page.locator(".plot-area")
        box = area.bounding_box()
        area.click(position={"x": x_fraction * box["width"], "y": y_fraction * box["height"]})

    def trigger_version_poll(self):
        """Simulate a return to this tab, which polls without waiting for the interval."""
        self.page.evaluate("dispatchEvent(new Event('focus'))")

    def block_version_poll(self):
        """Keep the page on its current model version, as it is between two polls."""
        self.page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
