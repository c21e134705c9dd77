"""The usual settings, with the demo's commands and pages added."""

from dashboard.settings import *  # noqa: F403
from dashboard.settings import ASSETS, INSTALLED_APPS, PACKAGE, TEMPLATES

INSTALLED_APPS = [*INSTALLED_APPS, "dashboard.demo"]
TEMPLATES = [TEMPLATES[0] | {"DIRS": [PACKAGE / "demo" / "templates", ASSETS / "templates"]}]
ROOT_URLCONF = "dashboard.demo.urls"
SESSION_COOKIE_NAME = "demo_sessionid"  # cookies ignore the port, and a real Nixie may be near
SECURE_SSL_REDIRECT = False  # the demo's own agent calls on loopback, and not through a proxy
