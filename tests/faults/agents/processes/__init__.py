"""The code of the agents. Nothing here imports Nixie's server."""
