"""The model and the provider that the agents call. It kills an agent at its ticket's moment.

The provider knows no idempotency key: it applies every request. Its ledger is the judge.
"""

import random
import threading
import uuid
from collections import Counter
from dataclasses import dataclass

from tests.servers import DROP, Reply, WebServer

TOOLS = ("charge", "mail")
IN_A_TURN = "during a model's turn"
AFTER_A_TURN = "just after a model's turn"
BEFORE_THE_EFFECT = "a call has left, and is not applied"
AFTER_THE_EFFECT = "a call is applied, and not answered"
AFTER_THE_ANSWER = "just after a call's answer"
MOMENTS = [IN_A_TURN, AFTER_A_TURN, BEFORE_THE_EFFECT, AFTER_THE_EFFECT, AFTER_THE_ANSWER]
LONGEST_DELAY = 0.05  # seconds: what "just after" means


@dataclass
class Ticket:
    """One task for an agent, and the kill that it meets with."""

    name: str
    turns: list  # the tools that the model asks for in each turn
    moment: str
    tool: str  # the moment is that of this tool's call, or of the turn that asks for it
    delay: float
    is_aimed_at: bool = False


# A process works on this before it forks.
WARM_UP = Ticket("warm-up", [list(TOOLS)], moment="", tool="", delay=0)


def tickets(number, seed):
    """The same for each set-up. In half of them, the model asks for both tools at once."""
    dice = random.Random(seed)
    for place in range(number):
        yield Ticket(
            name=f"ticket-{place}",
            turns=dice.choice([[["charge", "mail"]], [["charge"], ["mail"]]]),
            moment=MOMENTS[place % len(MOMENTS)],
            tool=dice.choice(TOOLS),
            delay=dice.uniform(0, LONGEST_DELAY),
        )


class World(WebServer):
    """`processes` has the agents by their pid. No other process is ever killed."""

    def __init__(self, kills, seed):
        super().__init__()
        self.tickets = {ticket.name: ticket for ticket in tickets(kills, seed)}
        self.seed = seed
        self.processes = {}
        self.ledger = Counter()  # by ticket and tool
        self.reached = set()  # the tickets about which the model has been asked
        self.ended = set()  # those that an agent has told us it is done with
        self.killed_in = set()  # those whose kill has hit a process
        self.mid_call = threading.Event()  # an effect has been applied
        self._aims = {}  # by ticket: the pid whose kill is still to come
        self._dead = set()
        self.lock = threading.Lock()

    def reply_to(self, request):
        asked = request.json
        route = request.path.strip("/")
        ticket = self.tickets.get(asked["ticket"], WARM_UP)
        with self.lock:
            if route == "turn":
                return self._turn(ticket, asked["number"], asked["pid"])
            if route == "ended":
                self.ended.add(ticket.name)
                return Reply(200, {})
            return self._effect(ticket, route, asked["pid"])

    def _turn(self, ticket, number, pid):
        """Like a real model, it has new call ids and new words whenever it is asked."""
        self.reached.add(ticket.name)
        if number >= len(ticket.turns):
            self._kill(ticket)  # so that no kill comes after its ticket's end
            return Reply(200, [])
        tools = ticket.turns[number]
        if ticket.tool in tools:
            if self._aim(ticket, IN_A_TURN, pid):
                return self._kill(ticket)
            if self._aim(ticket, AFTER_A_TURN, pid):
                self._kill_soon(ticket)
        calls = []
        for tool in tools:
            arguments = {"ticket": ticket.name, "words": f"Reference {uuid.uuid4().hex[:8]}"}
            calls.append({"id": f"call_{uuid.uuid4().hex[:8]}", "name": tool, "args": arguments})
        return Reply(200, calls)

    def _effect(self, ticket, tool, pid):
        if tool == ticket.tool and self._aim(ticket, BEFORE_THE_EFFECT, pid):
            return self._kill(ticket)
        if ticket is not WARM_UP:
            self.ledger[ticket.name, tool] += 1
            self.mid_call.set()
        if tool == ticket.tool and self._aim(ticket, AFTER_THE_EFFECT, pid):
            return self._kill(ticket)
        if tool == ticket.tool and self._aim(ticket, AFTER_THE_ANSWER, pid):
            self._kill_soon(ticket)
        return Reply(200, {"id": f"{tool}_{uuid.uuid4().hex[:8]}"})

    def _aim(self, ticket, moment, pid):
        """Whether this is the ticket's moment, which comes once."""
        if ticket.moment != moment or ticket.is_aimed_at:
            return False
        ticket.is_aimed_at = True
        self._aims[ticket.name] = pid
        return True

    def _kill_soon(self, ticket):
        def kill():
            with self.lock:
                self._kill(ticket)

        threading.Timer(ticket.delay, kill).start()

    def _kill(self, ticket):
        process = self.processes.get(self._aims.pop(ticket.name, None))
        if process and process not in self._dead and process.is_alive():
            process.kill()
            self._dead.add(process)
            self.killed_in.add(ticket.name)
        return DROP
