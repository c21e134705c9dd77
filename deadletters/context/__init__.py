"""What leads from the desk to a team's other tools: links, runbooks, and causes' tickets."""
