"""What every page must satisfy."""

from axe_playwright_python.sync_playwright import Axe

WIDE = {"width": 1360, "height": 900}
PHONE = {"width": 360, "height": 740}


def assert_accessible(page, only=None):
    """axe-core finds nothing serious or critical, by all its rules or by those named."""
    options = {"resultTypes": ["violations"]} | ({"runOnly": only} if only else {})
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    # Only the violations are fetched, as the whole result is large and slow to carry over.
    found = page.evaluate("async options => (await axe.run(options)).violations", options)
    serious = [
        f"{rule['id']} at {node['target']}: {node['failureSummary']}"
        for rule in found
        if rule["impact"] in ("serious", "critical")
        for node in rule["nodes"][:3]
    ]
    assert not serious, "\n".join([page.url, *serious])


def assert_presentable(page):
    """Accessible in light on a desk and in dark on a phone, where nothing scrolls sideways."""
    page.emulate_media(color_scheme="light")
    assert_accessible(page)
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    assert_accessible(page, ["color-contrast", "link-in-text-block", "scrollable-region-focusable"])
    for _ in range(100):  # a chart takes a moment to follow the window
        beyond = page.evaluate("document.documentElement.scrollWidth - innerWidth")
        if beyond <= 0:
            break
        page.wait_for_timeout(100)
    assert beyond <= 0, f"{page.url} scrolls sideways by {beyond} pixels"
    page.set_viewport_size(WIDE)
    page.emulate_media(color_scheme="light")
