"""The usual routes, and the stand-ins' page."""

from django.urls import path

from dashboard import urls
from dashboard.demo import views
from dashboard.urls import handler400, handler403, handler404, handler500  # noqa: F401

urlpatterns = [
    path("demo/", views.ledger, name="ledger"),
    path("demo/switch/", views.switch, name="switch"),
    *urls.urlpatterns,
]
