"""For users' own tests: runs a workflow against scripted tools, with no server or database."""

import os

import django
from django.apps import apps
from django.conf import settings

if not settings.configured and "DJANGO_SETTINGS_MODULE" not in os.environ:
    settings.configure(
        INSTALLED_APPS=["evidence"],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}},  # never connected to
    )
if not apps.ready:
    django.setup()

from evidence.testing.rehearsal import Rehearsal
from evidence.testing.stand_ins import Crash, MadeCall

__all__ = ["Crash", "MadeCall", "Rehearsal"]
