"""The one place that keeps a team to its own work.

`dashboard.web.reach` sets the reach of a request, `tables` says which rows of each table it has,
and `compiler` adds that to every statement that the ORM writes. No view or query has to remember.
"""
