"""Settings come from environment variables. See docs/reference/environment.md."""

import logging
import os
import re
from datetime import timedelta
from pathlib import Path

from dashboard.runtime import address, home
from evidence.errors import ConfigError

PACKAGE = Path(__file__).resolve().parent
# A wheel carries templates/, static/ and client/ in this package; a checkout has them beside it.
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent

DEBUG = False
SECRET_KEY = home.secret_key()
DATABASES = {
    "default": home.database() | {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True},
}
BROKER_URL = os.environ.get("NIXIE_BROKER_URL", "")

PUBLIC_URL = os.environ.get("NIXIE_URL", "").rstrip("/")
_ADDRESS = address.parse(PUBLIC_URL)
FORCE_SCRIPT_NAME = _ADDRESS.path or None  # see evidence.prefix
LINK_URL = PUBLIC_URL or "http://127.0.0.1:8000"  # for links in alerts and reports
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
ALLOWED_HOSTS += os.environ.get("NIXIE_ALLOWED_HOSTS", "").replace(",", " ").split()
if PUBLIC_URL:
    ALLOWED_HOSTS.append(_ADDRESS.hostname or "")
    CSRF_TRUSTED_ORIGINS = [f"{_ADDRESS.scheme}://{_ADDRESS.netloc}"]
if PUBLIC_URL.startswith("https://"):
    SESSION_COOKIE_SECURE = True
    CSRF_COOKIE_SECURE = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = True
    SECURE_REDIRECT_EXEMPT = [f"^{re.escape(_ADDRESS.path[1:])}/?(healthz|metrics$)"]
    SECURE_HSTS_SECONDS = 365 * 86400
    # HSTS for subdomains, and browsers' preload list, are for the domain's owner to choose.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

INSTALLED_APPS = [
    "dashboard",
    "deadletters",
    "evidence",
    "dashboard.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_filters",
    "django_htmx",
    "ninja",  # for the files of its Swagger UI
]

MIDDLEWARE = [
    "dashboard.web.prefix.UnderPrefix",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "dashboard.web.reach.WithinReach",
    "dashboard.web.middleware.SignInRequired",
    "dashboard.web.middleware.Pages",
    "dashboard.web.middleware.Forms",
    "axes.middleware.AxesMiddleware",
]

ROOT_URLCONF = "dashboard.urls"
WSGI_APPLICATION = "dashboard.wsgi.application"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "dashboard.views.navigation.waiting_counts",
            ],
            "builtins": [
                "dashboard.web.tags",
                "dashboard.web.context_tags",
                "dashboard.notices.wording",
                "dashboard.costs.tags",
                "django.contrib.humanize.templatetags.humanize",
            ],
        },
    },
]

STATIC_URL = f"{_ADDRESS.path}/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True  # so there is no collectstatic step

AUTH_USER_MODEL = "dashboard.User"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_REDIRECT_URL = "overview"
LOGIN_URL = "login"
LOGOUT_REDIRECT_URL = LOGIN_URL
# Under a prefix, another Django application on the same host may have the usual names.
SESSION_COOKIE_NAME = "sessionid" + _ADDRESS.path.replace("/", "_")
CSRF_COOKIE_NAME = "csrftoken" + _ADDRESS.path.replace("/", "_")
SESSION_COOKIE_AGE = 12 * 3600
PASSWORD_RESET_TIMEOUT = 15 * 60  # how long a link from `nixie user link` lasts
CSRF_FAILURE_VIEW = "dashboard.views.errors.csrf_failure"

# By name and address together: behind a proxy, one address alone would lock out the whole team.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_TEMPLATE = "registration/locked.html"
AXES_ENABLE_ADMIN = False

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "style-src": ["'self'", "'unsafe-inline'"],  # plotly writes its own style rules
        "img-src": ["'self'", "data:"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
        "object-src": ["'none'"],
    }
}
DATA_UPLOAD_MAX_MEMORY_SIZE = 10 * 2**20

SERIALIZATION_MODULES = {
    "json": "dashboard.dumps.json",
    "jsonl": "dashboard.dumps.jsonl",
    "xml": "dashboard.dumps.xml",
}

TIME_ZONE = "UTC"
USE_I18N = False

LOG_LEVEL = (os.environ.get("NIXIE_LOG_LEVEL") or "WARNING").upper()
if LOG_LEVEL not in logging.getLevelNamesMapping():
    raise ConfigError("NIXIE_LOG_LEVEL must be DEBUG, INFO, WARNING or ERROR")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"masked": {"()": "dashboard.runtime.logs.Formatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "masked"}},
    "root": {"handlers": ["stderr"], "level": LOG_LEVEL},
    "filters": {"quiet_health": {"()": "dashboard.runtime.logs.QuietHealth"}},
    "loggers": {
        "django": {"handlers": []},
        "django.request": {"level": "ERROR", "filters": ["quiet_health"]},
    },
}
