"""The dashboard's tables: accounts, notices and rollups."""

from dashboard.models.accounts import TOKEN_ROLES, USER_ROLES, SentForm, Token, User
from dashboard.models.costs import FOR_GOOD, CauseRollup, CostWatermark, PromptRollup
from dashboard.models.notices import Alert, Delivery, Report, Schedule
from dashboard.models.rollups import Rollup, Watermark

__all__ = [
    "FOR_GOOD",
    "TOKEN_ROLES",
    "USER_ROLES",
    "Alert",
    "CauseRollup",
    "CostWatermark",
    "Delivery",
    "PromptRollup",
    "Report",
    "Rollup",
    "Schedule",
    "SentForm",
    "Token",
    "User",
    "Watermark",
]
