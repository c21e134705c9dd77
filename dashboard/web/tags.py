"""Template filters, available in every template."""

from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import Any

from django import template
from django.conf import settings
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe

from dashboard.durations import age, exactly, lasting
from dashboard.views import entries, run_lines, values
from deadletters import wording
from deadletters.filters import RUN_LABELS
from deadletters.models import AuditEntry
from deadletters.plans import Line
from deadletters.spending.amounts import dollars
from evidence.masking import mask_text
from evidence.models import Run
from evidence.prefix import with_prefix, without_prefix
from evidence.values import storable_text

register = template.Library()

LONGEST_UNFOLDED_PLAN = 12

_TONES = {
    "ok": "accepted succeeded done delivered sent resolved replayed compensated happened",
    "bad": "rejected dead failed failures halted bounced complained repeats_effect may_repeat",
    "doubt": "unknown doubt blocked_by_doubt awaiting_approval paused stands deferred may_have_run",
    "busy": "running retryable compensating started pending_review handed_back runs undoes resends",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}
_TONE_OF |= {
    "approved": "ok",
    "declined": "bad",
    "expired": "bad",
    "pending": "doubt",
    "cancelling": "doubt",
    "run_waits": "busy",
}
_EFFECTS = {"none": "no effect", "idempotent": "drops repeats", "once": "must not repeat"}
_ROUTES = {
    "page": "at the desk",
    "api": "through the API",
    "engine": "by itself",
    "command": "by a command",
}
_ADDRESSES = {
    "letter": "/dead-letters/{}/",
    "approval": "/approvals/{}/",
    "batch": "/batches/{}/",
    "cause": "/causes/{}/",
    "rule": "/rules/{}/",
    "report": "/reports/{}/",
    "schedule": "/reports/schedules/{}/",
}


@register.filter
def tone(state: str) -> str:
    """The CSS class that colours a state."""
    return _TONE_OF.get(state, "quiet")


@register.filter
def pill(state: str, label: str = "") -> str:
    """A state as a coloured badge. Without a label, it shows the state's own name."""
    label = label or state.replace("_", " ").capitalize()
    return format_html('<span class="pill {}">{}</span>', tone(state), label)


@register.filter
def run_status_pill(status: str) -> str:
    """A run's status as a badge, in the word that its tab has."""
    return pill(status, RUN_LABELS.get(status, ""))


@register.filter
def run_pill(run: Run) -> str:
    """The badge that this run has in the list of runs."""
    return run_status_pill(run_lines.of([run])[0].status)


@register.filter
def exact(moment: datetime | None) -> str:
    """With the zone, which tells the two 02:30s of an autumn night apart."""
    if not moment:
        return ""
    local = timezone.localtime(moment)
    if local.year == timezone.localdate().year:
        shown = f"{local.day} {local:%b %H:%M:%S %Z}"
    else:
        shown = f"{local.day} {local:%b %Y %H:%M:%S %Z}"
    return format_html('<time datetime="{}">{}</time>', local.isoformat(timespec="seconds"), shown)


register.filter(age)
register.filter(exactly)
register.filter(lasting)
register.filter(with_prefix)
register.filter(without_prefix)


@register.filter
def ago(moment: datetime | None) -> str:
    """A time as "5 min ago" or "in 5 min", with the exact one on hover."""
    if not moment:
        return "never"
    local = timezone.localtime(moment)
    words = f"{age(moment)} ago" if moment <= timezone.now() else f"in {age(moment)}"
    title = local.strftime("%d %b %Y %H:%M:%S %Z")
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        local.isoformat(timespec="seconds"),
        title,
        words,
    )


@register.filter
def took(start: datetime, end: datetime) -> str:
    """The time between two moments, in milliseconds or seconds."""
    seconds = (end - start).total_seconds()
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s"


@register.filter
def figure(value: float | None, unit: str) -> str:
    """A measure's value."""
    if value is None:
        return "–"
    if unit == "$":
        return dollars(value)
    if unit == " s" and value >= 600:
        return lasting(value)
    digits = 3 if unit == " s" and value < 1 else 1
    number = f"{value:,.{digits}f}".rstrip("0").removesuffix(".")
    return number + unit.replace(" ", "\u00a0")


@register.filter
def test_mark(is_test: bool) -> str:
    """The badge of a test run, and nothing for any other."""
    return pill("test") if is_test else ""


@register.simple_tag(takes_context=True)
def current(context: Any, *paths: str) -> str:
    """Marks the link to the section that this page is in. Without `paths`, that is the overview."""
    here = context["request"].path_info
    on_overview = not paths and here == "/"
    if on_overview or here.startswith(paths):
        return mark_safe(' aria-current="page"')
    return ""


@register.simple_tag
def csrf_cookie_name() -> str:
    """For the script that reads that cookie."""
    return settings.CSRF_COOKIE_NAME


@register.filter
def masked(text: Any) -> str:
    """Text with its secrets hidden, and with what cannot be encoded spelled out."""
    return storable_text(mask_text(str(text)))


@register.filter
def words(name: str) -> str:
    """A code as words: "letter.hand_back" reads "letter: hand back"."""
    return name.replace("_", " ").replace(".", ": ")


@register.filter
def linked(target: str) -> str:
    """An audit entry's target, as a link where it has a page."""
    kind, _, name = target.partition(" ")
    if kind in _ADDRESSES:
        link = with_prefix(_ADDRESSES[kind].format(name))
        return format_html('<a href="{}">{}</a>', link, target)
    return format_html("{}", target)


@register.filter
def effect_words(effect: str) -> str:
    """A tool's `effect`, for someone who has not read nixie.toml."""
    return _EFFECTS[effect]


@register.filter
def route(entry: AuditEntry) -> str:
    """How an audit entry came about, or nothing if its target says that already."""
    if entry.via == entry.target:
        return ""
    return _ROUTES.get(entry.via) or format_html("through {}", linked(entry.via))


@register.filter
def facts(detail: dict[str, Any] | None) -> str:
    """A dictionary as one short line of names and values."""
    parts = []
    for name, value in (detail or {}).items():
        if name in ("plan_hash", "recipients", "endpoint"):
            continue
        if isinstance(value, list):
            value = ", ".join(map(str, value))
        parts.append(f"{words(name)} {value}")
    return storable_text(" · ".join(parts), limit=400)


@register.filter
def filters_in_words(chosen: dict[str, Any]) -> str:
    """A list's filters, with the search box's text in quotes."""
    others = {name: value for name, value in chosen.items() if name != "q"}
    searched = f"“{storable_text(chosen['q'], limit=200)}”" if "q" in chosen else ""
    return " · ".join(filter(None, [searched, facts(others)]))


@register.filter
def folded(lines: list[Line]) -> list[dict[str, Any]]:
    """A plan's lines. In a long plan, each stretch of one treatment is folded into one row."""
    if len(lines) <= LONGEST_UNFOLDED_PLAN:
        return [{"line": line} for line in lines]
    rows = []
    for _, group in groupby(lines, key=attrgetter("treatment", "edit")):
        stretch = list(group)
        row = {"line": stretch[0], "count": len(stretch)}
        if len(stretch) > 1:
            row["last"] = stretch[-1]
        rows.append(row)
    return rows


@register.filter
def is_cut(preview: str) -> bool:
    """Whether a preview leaves part of its value out."""
    return values.CUT in preview


register.filter(entries.did)
register.filter(entries.particulars)
register.filter("sentence", wording.sentence)
register.filter("because", wording.because)


@register.simple_tag(takes_context=True)
def kind_part(context: Any, run: Run, name: str) -> str:
    """The part of a page that depends on the kind of run. They are in templates/kinds/."""
    choices = [f"kinds/{run.kind}/{name}.html", f"kinds/default/{name}.html"]
    return context.template.engine.select_template(choices).render(context)


@register.filter
def sparkline(counts: list[int]) -> str:
    """A small bar chart of counts by the hour, oldest first."""
    height = 22
    step = 4  # from one bar to the next
    most = max(counts)
    bars = []
    for hour, count in enumerate(counts):
        if count:
            bar_height = max(round(height * count / most), 3)
            css_class = "some"
        else:
            bar_height = 1
            css_class = "none"
        bars.append((hour * step, height - bar_height, bar_height, css_class))
    return format_html(
        '<svg class="spark" viewBox="0 0 {width} {height}" role="img">'
        "<title>{label}</title>{bars}</svg>",
        width=len(counts) * step,
        height=height,
        label=f"{sum(counts):,} in the last {len(counts)} hours, {counts[-1]:,} in the last hour",
        bars=format_html_join("", '<rect x="{}" y="{}" width="3" height="{}" class="{}"/>', bars),
    )
