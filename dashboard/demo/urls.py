"""The usual routes, and the demo's own pages."""

from django.urls import path

from dashboard import urls
from dashboard.demo import views
from dashboard.urls import handler400, handler403, handler404, handler500  # noqa: F401

urlpatterns = [
    path("demo/", views.ledger, name="ledger"),
    path("demo/runbook/", views.runbook),
    path("demo/switch/", views.switch, name="switch"),
    *urls.urlpatterns,
]
