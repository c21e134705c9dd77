"""The entry point for an ASGI server, which is what `nixie web` serves."""

from dashboard.wsgi import application as django  # isort: skip

from dashboard.web.front.app import Front

application = Front(django)
