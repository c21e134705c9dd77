"""The base of what a team makes for itself: rules, report schedules and reports."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models

from evidence import teams


def teams_field() -> ArrayField:
    """Names from `[teams]` in nixie.toml. Without any, the row is the whole deployment's."""
    return ArrayField(models.CharField(max_length=128), default=list, db_default=[], blank=True)


class Owned(models.Model):
    """It covers only the work of its teams, whoever looks at it or changes it later."""

    teams = teams_field()

    class Meta:
        abstract = True

    def give_to_present_teams(self) -> None:
        """For a new row. Without a team it would cover all work."""
        teams.require_any_reach()
        self.teams = teams.names()

    @property
    def covers_nothing(self) -> bool:
        """Whether it has teams, and all of them have left nixie.toml."""
        return bool(self.teams) and teams.former(self.teams) == self.teams

    def validate_unique(self, exclude: Any = None) -> None:
        """A name is taken even if another team has it."""
        with teams.everything():
            super().validate_unique(exclude)
