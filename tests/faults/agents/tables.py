"""What came of the kills, as the tables of docs/faults.md."""

from tests.faults.agents.world import MOMENTS


def outcomes(set_ups):
    rows = {
        "Tickets": [len(each.world.tickets) for each in set_ups],
        "Kills": [len(each.world.killed_in) for each in set_ups],
        "Tickets with a repeated charge or mail": [len(each.repeated()) for each in set_ups],
        "Tickets that were not finished": [len(each.lost()) for each in set_ups],
        "Tickets that needed a person": [each.needed_a_person() for each in set_ups],
    }
    return _table("", set_ups, rows)


def repeats_by_moment(set_ups):
    rows = {}
    for moment in MOMENTS:
        rows[moment.capitalize()] = [
            sum(each.world.tickets[name].moment == moment for name in each.repeated())
            for each in set_ups
        ]
    return _table("Tickets with a repeat, by the kill's moment", set_ups, rows)


def _table(corner, set_ups, rows):
    lines = [[corner, *(each.title for each in set_ups)]]
    for name, figures in rows.items():
        lines.append([name, *(f"{figure:,}" for figure in figures)])
    head, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])
