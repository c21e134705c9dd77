"""Every route: the pages, the API, the admin and the webhooks."""

from django.urls import include, path, re_path

from dashboard.views import (
    alerts,
    api_docs,
    approvals,
    batches,
    cancellations,
    erasure,
    health,
    inbox,
    letter,
    measures,
    overview,
    plotly,
    providers,
    records,
    reports,
    rules,
    runs,
    sources,
    upload,
    webhooks,
)
from dashboard.views.signin import SignIn, SignOut
from dashboard.web.admin import site
from dashboard.web.api import api
from deadletters.models import Cause, Letter

letter_patterns = [
    path("", letter.show, name="letter"),
    path("plan/", letter.replan, name="replan"),
    path("ask/", letter.ask_provider, name="ask"),
    path("work/", inbox.work_on, {"model": Letter}),
    *(path(f"{action}/", letter.act, {"action": action}, name=action) for action in letter.DONE),
]

urlpatterns = [
    path("", overview.show, name="overview"),
    path("workers/forget/", overview.forget_worker, name="forget_worker"),
    path("dead-letters/", inbox.letters, name="letters"),
    path("dead-letters/import/", upload.upload, name="import"),
    path("dead-letters/<int:pk>/", include(letter_patterns)),
    path("causes/", inbox.all_causes, name="causes"),
    path("causes/<int:pk>/", inbox.cause, name="cause"),
    path("causes/<int:pk>/work/", inbox.work_on, {"model": Cause}),
    path("causes/<int:pk>/assign/", inbox.assign, name="assign"),
    path("approvals/", approvals.index, name="approvals"),
    path("approvals/answer/", approvals.answer_several, name="answer_several"),
    path("approvals/<int:pk>/", approvals.show),
    path("approvals/<int:pk>/edit/", approvals.preview_edit, name="preview_edit"),
    path("approvals/<int:pk>/answer/", approvals.answer, name="answer"),
    path("batches/", batches.index, name="batches"),
    path("batches/preview/", batches.preview, name="preview"),
    path("batches/resolve/", batches.settle, name="settle"),
    path("batches/<int:pk>/", batches.show, name="batch"),
    path("batches/<int:pk>/control/", batches.control, name="control"),
    path("runs/", runs.index, name="runs"),
    path("runs/<run_id>/", runs.show, name="run"),
    path("runs/<run_id>/input/", runs.whole_input, name="input"),
    path("runs/<run_id>/steps/<int:pk>/", runs.step, name="step"),
    path("runs/<run_id>/evidence/<int:pk>/review/", runs.review, name="review"),
    path("cancel/", cancellations.preview, name="preview_cancel"),
    path("cancel/confirm/", cancellations.confirm, name="cancel"),
    path("search/", runs.search, name="search"),
    path("providers/", providers.index, name="providers"),
    path("providers/pause-workflow/", providers.pause_workflow, name="pause_workflow"),
    path("providers/resume-workflow/", providers.resume_workflow, name="resume_workflow"),
    path("providers/<name>/pause/", providers.pause, name="pause"),
    path("providers/<name>/resume/", providers.resume, name="resume"),
    path("sources/", sources.index, name="sources"),
    path("sources/<name>/", sources.show, name="source"),
    path("measures/", measures.index, name="measures"),
    path("measures/<name>/", measures.show, name="measure"),
    path("measures/<name>/rows/", measures.rows, name="measure_rows"),
    path("metrics", measures.metrics),
    path("alerts/", alerts.index, name="alerts"),
    path("alerts/test/", alerts.test, name="test_alert"),
    path("alerts/failures/<int:pk>/dismiss/", alerts.dismiss, name="dismiss"),
    path("rules/", rules.index, name="rules"),
    path("rules/new/", rules.edit, name="new_rule"),
    path("rules/<int:pk>/", rules.edit),
    path("rules/<int:pk>/control/", rules.control),
    path("reports/", reports.index, name="reports"),
    path("reports/last-day/", reports.preview, name="last_day"),
    path("reports/<int:pk>/", reports.show),
    path("reports/schedules/new/", reports.edit, name="new_schedule"),
    path("reports/schedules/<int:pk>/", reports.edit),
    path("reports/schedules/<int:pk>/preview/", reports.preview),
    path("reports/schedules/<int:pk>/send/", reports.send),
    path("reports/schedules/<int:pk>/remove/", reports.remove),
    path("erasure/", erasure.preview, name="erasure"),
    path("erasure/confirm/", erasure.confirm, name="erase"),
    path("audit/", records.audit, name="audit"),
    re_path(
        r"^(?P<what>dead-letters|audit)/export\.(?P<form>csv|jsonl)$", records.export, name="export"
    ),
    path("accounts/login/", SignIn.as_view(), name="login"),
    path("accounts/logout/", SignOut.as_view(), name="logout"),
    path("admin/", site.urls),
    path("api/v1/docs", api_docs.show, name="api_docs"),
    path("api/v1/", api.urls),
    path("webhooks/<name>/", webhooks.receive),
    path(plotly.PATH, plotly.script, name="plotly"),
    path("healthz", health.web),
    path("healthz/engine", health.engine),
]

handler400 = "dashboard.views.errors.bad_request"
handler403 = "dashboard.views.errors.forbidden"
handler404 = "dashboard.views.errors.not_found"
handler500 = "dashboard.views.errors.server_error"
