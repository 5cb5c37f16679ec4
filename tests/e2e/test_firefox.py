"""The main flow in Firefox. Selenium drives it, because Playwright needs BiDi commands that Firefox ESR lacks."""

import pytest
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.e2e.executables import find_executable
from tests.e2e.tables import RED_BLUE_CSV

pytestmark = [pytest.mark.browser, pytest.mark.slow]

TIMEOUT_SECONDS = 60
OFFLINE_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # Any remaining background request fails before its DNS query. The test server has a numeric address.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
}
DROP_FILE = """
const [target, name, text] = arguments;
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([text], name));
target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
"""
RECORD_ERRORS = """
window.uncaughtErrors = [];
addEventListener("error", ({ message }) => uncaughtErrors.push(message));
addEventListener("unhandledrejection", ({ reason }) => uncaughtErrors.push(String(reason)));
"""


class GeckodriverService(FirefoxService):
    def send_remote_shutdown_command(self):
        """geckodriver has no shutdown route, and Selenium leaks the error response. The process is terminated next."""


@pytest.fixture
def firefox(tmp_path):
    options = FirefoxOptions()
    options.binary_location = find_executable("firefox-esr", "firefox")
    options.add_argument("--headless")
    preferences = OFFLINE_PREFERENCES | {
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "browser.download.alwaysOpenPanel": False,
        "ui.prefersReducedMotion": 1,
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    # With an explicit driver path, Selenium downloads nothing.
    with Firefox(options=options, service=GeckodriverService(find_executable("geckodriver"))) as driver:
        yield driver


def wait_until(driver, condition, message):
    """Return the first truthy result of `condition`, retrying while the page re-renders."""
    ignored_exceptions = [NoSuchElementException, StaleElementReferenceException]
    wait = WebDriverWait(driver, TIMEOUT_SECONDS, poll_frequency=0.1, ignored_exceptions=ignored_exceptions)
    return wait.until(lambda _: condition(), message)


def find_element(driver, selector):
    return wait_until(driver, lambda: driver.find_element(By.CSS_SELECTOR, selector), f"no {selector}")


def click_element(driver, selector):
    wait_until(driver, lambda: driver.find_element(By.CSS_SELECTOR, selector).click() is None, f"no {selector}")


def wait_for_text(driver, selector, text):
    wait_until(driver, lambda: text in driver.find_element(By.CSS_SELECTOR, selector).text, f"no {text} in {selector}")


def replace_text(driver, selector, text):
    element = find_element(driver, selector)
    element.send_keys(Keys.CONTROL, "a")
    element.send_keys(text)


def test_explorer_main_flow_in_firefox_uploads_predicts_edits_and_scores(firefox, shared_server, tmp_path):
    firefox.get(f"{shared_server.url}/?model=absent")
    firefox.execute_script(RECORD_ERRORS)
    firefox.execute_script(DROP_FILE, find_element(firefox, ".drop-zone"), "firefox.csv", RED_BLUE_CSV)
    wait_for_text(firefox, "h1", "firefox")

    replace_text(firefox, ".query [title=x] + input", "0")
    replace_text(firefox, ".query [title=y] + input", "0")
    replace_text(firefox, ".prediction [type=number]", "3")
    wait_for_text(firefox, ".prediction", "3 neighbours")
    assert find_element(firefox, ".predicted-label").text == "red"
    replace_text(firefox, ".prediction [type=number]", "5")
    wait_for_text(firefox, ".predicted-label", "blue")
    assert find_element(firefox, ".overlay .contour").is_displayed()
    assert find_element(firefox, ".regions canvas")

    click_element(firefox, "[aria-label='Edit row 2']")
    replace_text(firefox, "dialog [title=label] + input", "red" + Keys.ENTER)
    wait_for_text(firefox, ".predicted-label", "red")
    click_element(firefox, ".notification .success button")
    wait_for_text(firefox, ".predicted-label", "blue")

    firefox.execute_script("scrollTo(0, 0)")
    ActionChains(firefox).drag_and_drop_by_offset(find_element(firefox, ".query-marker"), 80, 0).perform()
    assert float(find_element(firefox, ".query [title=x] + input").get_property("value")) > 0.5

    firefox.execute_script(DROP_FILE, find_element(firefox, ".file-prediction .drop-zone"), "new.csv", "x,y\n4,4\n")
    wait_for_text(firefox, ".file-prediction", "Scored 1 line")
    download_path = tmp_path / "new-predictions.csv"
    wait_until(firefox, lambda: download_path.exists() and "4,4,red" in download_path.read_text(), "no download")

    Select(find_element(firefox, "#models")).select_by_value("penguins")
    click_element(firefox, "button[name=map]")
    wait_for_text(firefox, ".plot", "This is a map")
    assert firefox.execute_script("return uncaughtErrors") == []
