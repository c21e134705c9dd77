from django.urls import path

from dashboard.api import api
from dashboard.views import health

urlpatterns = [
    path("api/v1/", api.urls),
    path("healthz", health.web),
    path("healthz/engine", health.engine),
]
