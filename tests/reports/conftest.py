import shutil

import pytest
from support import missing
from support.sampling import first

# The headless shell is the same engine without a window, and needs a third of the processor time.
EXECUTABLES = {
    "chromium": ("chromium-headless-shell", "chromium", "chromium-browser"),
    "firefox": ("firefox-esr", "firefox"),
}


def pytest_generate_tests(metafunc):
    if "browser" in metafunc.fixturenames:
        named = metafunc.definition.get_closest_marker("browsers")
        metafunc.parametrize(
            "browser", named.args if named else first(list(EXECUTABLES), 1), indirect=True, scope="module"
        )


@pytest.fixture(scope="module")
def browser(request):
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, EXECUTABLES[request.param])), None)
    if not executable:
        missing(f"a browser: install {request.param}")
    with sync_playwright() as playwright:
        if request.param == "firefox":
            launched = playwright.firefox.launch(channel="moz-firefox", executable_path=executable)
        else:
            launched = playwright.chromium.launch(executable_path=executable)
        yield launched.new_context(permissions=["clipboard-write"] * (request.param == "chromium"))
        launched.close()


@pytest.fixture
def visit(browser, published):
    """Opens the page. The test fails if a script does, or if the page asks for anything but itself."""
    page, opened, problems = browser.new_page(), set(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda request: request.url.partition("#")[0] in opened or problems.append(request.url)
    )

    def open_page(link="", width=1400, height=900, folder=published.results):
        address = (folder / "index.html").as_uri()
        opened.add(address)
        page.goto("about:blank")  # so that the link alone carries the state
        page.set_viewport_size({"width": width, "height": height})
        page.goto(address + link)
        return page

    yield open_page
    page.close()
    assert problems == []
