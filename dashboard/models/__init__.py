"""The dashboard's tables: accounts, notices and rollups."""

from dashboard.models.accounts import TOKEN_ROLES, USER_ROLES, SentForm, Token, User
from dashboard.models.notices import Alert, Delivery, Report, Schedule
from dashboard.models.rollups import Rollup, Watermark

__all__ = [
    "TOKEN_ROLES",
    "USER_ROLES",
    "Alert",
    "Delivery",
    "Report",
    "Rollup",
    "Schedule",
    "SentForm",
    "Token",
    "User",
    "Watermark",
]
