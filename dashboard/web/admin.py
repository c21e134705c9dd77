"""Django's admin, for admins: records are read-only, and every change goes through a service."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import PAGE_VAR
from django.contrib.auth.password_validation import validate_password
from django.contrib.auth.views import redirect_to_login
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse, reverse_lazy
from django.utils.html import format_html

from dashboard.access import accounts, grants
from dashboard.models import Token, User
from dashboard.views import values
from dashboard.views.paging import PAGE_SIZE
from dashboard.views.signin import SignOut
from dashboard.web.admin_pages import NewestPages
from deadletters.batches import previews
from deadletters.filters import run_is
from deadletters.models import AuditEntry, BatchAction, Letter
from deadletters.plans import Options
from evidence import teams
from evidence.access import Actor
from evidence.config import config
from evidence.errors import Forbidden, Invalid
from evidence.fields import ExactJSONField
from evidence.models import WAITING, Approval, Run, Signal, Step

SSO_FIELDS = ["sso_issuer", "sso_subject", "sso_groups", "sso_seen_at"]


class Site(admin.AdminSite):
    """The admin site. It leaves signing in and passwords to Nixie's own pages."""

    site_header = site_title = "Nixie admin"
    site_url: Any = reverse_lazy("overview")
    index_title = "Records, accounts and tokens"

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Sends a visitor to Nixie's sign-in page, and refuses anyone who is no admin."""
        if not request.user.is_authenticated:
            return redirect_to_login(request.GET.get("next", reverse("admin:index")))
        if not self.has_permission(request):
            raise Forbidden("Only an admin may use the admin pages.")
        return redirect("admin:index")

    def logout(self, request: HttpRequest, extra_context: Any = None) -> Any:
        """Nixie's own sign-out, which knows of single sign-on."""
        return SignOut.as_view()(request)

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        """Sends an admin to their own account's form, where the change is audited."""
        return redirect("admin:dashboard_user_change", request.user.pk)


site = Site()


def _actor(request: HttpRequest) -> Actor:
    assert isinstance(request.user, User)
    return request.user.actor("admin")


def _masked(name: str) -> Any:
    """A read-only field that shows a JSON column masked and cut short."""

    @admin.display(description=name.replace("_", " "))
    def show(row: Model) -> str:
        return format_html("<pre>{}</pre>", values.shown(getattr(row, name)))

    return show


class Undeletable(admin.ModelAdmin):
    """Rows that nobody deletes through the admin."""

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        """What is out of a team's reach is a 404, as on every other page."""
        found = super().get_object(request, object_id, from_field)
        if found is None and teams.current() is not None:
            raise Http404
        return found

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Never."""
        return False


class ReadOnly(Undeletable):
    """Records that can only be looked at, newest first and with their JSON masked."""

    ordering = ["-pk"]
    list_per_page = PAGE_SIZE
    list_max_show_all = PAGE_SIZE  # more rows than that may be more than were counted
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        """Never."""
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Never."""
        return False

    def get_paginator(
        self, request: HttpRequest, queryset: Any, per_page: int, *_: Any, **__: Any
    ) -> NewestPages:
        """One that knows which page is wanted."""
        return NewestPages(queryset, per_page, asked_for=request.GET.get(PAGE_VAR, ""))

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        """Leaves the JSON columns, which may be large, until one is shown."""
        return super().get_queryset(request).defer(*self._json_fields())

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """Every column, with a masked preview in place of each JSON one."""
        json_fields = self._json_fields()
        shown = []
        for field in self.model._meta.fields:
            if field.name in json_fields:
                shown.append(_masked(field.name))
            else:
                shown.append(field.name)
        return shown

    def _json_fields(self) -> list[str]:
        fields = self.model._meta.fields
        return [field.name for field in fields if isinstance(field, ExactJSONField)]


def _batch_action(action: BatchAction) -> Any:
    """An admin action that leads to a batch's preview."""

    def preview(_: Any, request: HttpRequest, letters: QuerySet[Letter]) -> HttpResponse:
        scope = "letters selected in the admin"
        batch = previews.preview(
            action, letters, actor=_actor(request), scope=scope, options=Options()
        )
        return redirect(batch)

    preview.__name__ = action.value
    return admin.action(description=f"{action.label} selected letters (preview first)")(preview)


@admin.register(Letter, site=site)
class LetterAdmin(ReadOnly):
    """Letters. Its actions only preview a batch."""

    list_display = [
        "id",
        "run",
        "status",
        "reason",
        "error_code",
        "effects",
        "doubt",
        "run__test",
        "created_at",
    ]
    list_filter = ["status", "reason", "stage", "doubt"]
    search_fields = ["run__run_id__exact", "run__task_id__exact"]
    actions = [_batch_action(action) for action in BatchAction if action != BatchAction.RESOLVE]


@admin.register(Run, site=site)
class RunAdmin(ReadOnly):
    """Runs, found by a whole id or subject."""

    list_display = ["run_id", "workflow", "status", "waits", "test", "created_at"]
    list_filter = ["status"]
    search_fields = ["run_id__exact", "task_id__exact", "subject__exact"]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        """With whether each waits, which its stored status does not tell."""
        return super().get_queryset(request).annotate(is_waiting=run_is(WAITING))

    @admin.display(boolean=True)
    def waits(self, run: Any) -> bool:
        """For an approval, a time or a signal."""
        return run.is_waiting


@admin.register(Step, site=site)
class StepAdmin(ReadOnly):
    """Steps, found by their key or the provider's id."""

    list_display = [
        "idempotency_key",
        "tool",
        "status",
        "waiting",
        "attempts",
        "run__test",
        "created_at",
    ]
    list_filter = ["status", "waiting"]
    list_select_related = ["run"]
    search_fields = ["idempotency_key__exact", "provider_message_id__exact"]


@admin.register(Approval, site=site)
class ApprovalAdmin(ReadOnly):
    """Approvals. They are answered on their own page."""

    list_display = ["id", "step", "status", "answered_by", "asked_at", "ended_at"]
    list_filter = ["status"]
    search_fields = ["step__run__run_id__exact"]


@admin.register(Signal, site=site)
class SignalAdmin(ReadOnly):
    """Signals, found by their run."""

    list_display = ["signal_id", "run", "name", "sender", "at"]
    search_fields = ["run__run_id__exact"]


@admin.register(AuditEntry, site=site)
class AuditAdmin(ReadOnly):
    """The audit log."""

    list_display = ["id", "at", "actor", "action", "target", "reason"]
    search_fields = ["actor__exact", "target__exact", "run_id__exact"]


class WithTeams(forms.ModelForm):
    """A form that offers the teams within reach."""

    teams = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple,
        required=False,
        help_text="With none, it reaches the work of all teams.",
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        field: Any = self.fields.get("teams")
        if field is None:
            return
        # One that has left nixie.toml stays ticked, or saving would widen the reach to all.
        names = {*config().teams, *self.instance.teams}
        if reach := teams.current():
            names = set(reach.teams)
            field.required = True
            field.help_text = ""
        field.choices = [(name, name) for name in sorted(names)]


class OfTeams(Undeletable):
    """Accounts and tokens. A team's admin has those that reach no further than they do."""

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        """The others are not found."""
        return accounts.managed_by(_actor(request), super().get_queryset(request))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """A deployment without teams is not asked for any."""
        fields = super().get_fields(request, obj)
        if config().teams or (obj and obj.teams):
            return fields
        return [name for name in fields if name != "teams"]

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        """The accounts that a token may act as."""
        options["queryset"] = accounts.managed_by(_actor(request), User.objects.all())
        return super().formfield_for_foreignkey(db_field, request, **options)


class UserForm(WithTeams):
    """An account, with a field that sets its password."""

    new_password = forms.CharField(
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password"}),
        strip=False,
        required=False,
        help_text="Leave empty to keep the present one.",
    )

    class Meta:
        model = User
        fields = ["username", "role", "teams", "is_active"]

    def clean_new_password(self) -> str | None:
        """None keeps the present password. A new account needs one, if passwords are on."""
        password = self.cleaned_data["new_password"]
        if password or (not self.instance.pk and accounts.passwords_are_on()):
            validate_password(password)
        return password or None


@admin.register(User, site=site)
class UserAdmin(OfTeams):
    """Accounts. They are deactivated, never deleted."""

    form = UserForm
    list_display = ["username", "role", "teams", "is_active", "way_in", "last_login"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        """The audit log knows people by name; and the last admin must not lock everyone out."""
        if obj and obj.uses_sso:  # its groups decide, so an admin may only switch it off
            fixed = ["username", "role", "teams", *SSO_FIELDS]
            return [*fixed, "is_active"] if obj == request.user else fixed
        if obj == request.user:
            return ["username", "role", "teams", "is_active"]
        if obj:
            return ["username"]
        return []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """An account of single sign-on has no password."""
        if obj and obj.uses_sso:
            return ["username", "role", "teams", *SSO_FIELDS, "is_active"]
        return super().get_fields(request, obj)

    @admin.display(description="signs in by")
    def way_in(self, user: User) -> str:
        """With why it cannot, if so."""
        way = "single sign-on" if user.uses_sso else "password"
        if not user.uses_sso and not accounts.passwords_are_on():
            way = "link only"
        if why := grants.why_no_access(user):
            return f"{way} ({why})"
        return way

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        """Saves through the service, which audits the change."""
        accounts.save_user(
            actor=_actor(request), user=obj, password=form.cleaned_data["new_password"]
        )


class TokenForm(WithTeams):
    """A new token. What the service would refuse is said beside the field."""

    class Meta:
        model = Token
        fields = ["name", "role", "user", "teams", "expires_at"]

    def clean(self) -> None:
        """Asks the service, once each field is in order."""
        if self.errors:
            return
        try:
            accounts.check_token(Token(**self.cleaned_data))
        except Invalid as error:
            self.add_error(error.field, error.problem)


@admin.register(Token, site=site)
class TokenAdmin(OfTeams):
    """Tokens. They are made and revoked, never changed."""

    form = TokenForm
    list_display = [
        "name",
        "role",
        "user",
        "teams",
        "created_at",
        "expires_at",
        "last_used_at",
        "revoked_at",
    ]
    actions = ["revoke"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Never."""
        return False

    def save_model(self, request: HttpRequest, obj: Token, form: Any, change: bool) -> None:
        """Makes the token, and leaves its secret on `obj` for `response_add`."""
        vars(obj)["secret"] = accounts.add_token(actor=_actor(request), token=obj)

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: Any = None) -> Any:
        """Shows the secret, this once."""
        return render(request, "admin/token_made.html", site.each_context(request) | {"token": obj})

    @admin.action(description="Revoke selected tokens")
    def revoke(self, request: HttpRequest, tokens: QuerySet[Token]) -> None:
        """Revokes each through the service, which audits it."""
        for token in tokens:
            accounts.revoke_token(actor=_actor(request), token=token)
        self.message_user(request, "The tokens no longer work.")
