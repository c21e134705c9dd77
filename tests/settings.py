import os

os.environ["NIXIE_SECRET_KEY"] = "only-for-the-test-suite-" + "0" * 30

from dashboard.settings import *  # noqa: F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
