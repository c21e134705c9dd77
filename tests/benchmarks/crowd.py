"""Many agents in one small process, each with a connection and an identity of its own.

They send what `nixie-client` sends, and as often. A thousand real clients would take the cores from
the server that is being measured.
"""

import asyncio
import json
import random
import resource
import sys
import time
import uuid

from nixie_client.agent import BEATS_PER_LEASE
from nixie_client.transport import LONGEST_WAIT

WORKFLOW = "crowd"
ARRIVING_AT_ONCE = 50  # one at a time, each would queue behind the others' heartbeats


class Agent:
    def __init__(self, port, token):
        self.identity = {"id": str(uuid.uuid4()), "name": f"crowd:{uuid.uuid4().hex[:8]}"}
        self.hold = str(uuid.uuid4())
        self._port = port
        self._token = token

    async def connect(self):
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)

    async def post(self, path, **fields):
        body = json.dumps(fields)
        lines = [
            f"POST /api/v1{path} HTTP/1.1",
            "Host: 127.0.0.1",
            f"Authorization: Bearer {self._token}",
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
        ]
        self._writer.write("\r\n".join([*lines, "", body]).encode())
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].split()[0])
        answer = await self._reader.readexactly(length)
        assert head.startswith(b"http/1.1 200"), head + answer
        return json.loads(answer)

    async def take(self, run_id, **fields):
        fields |= {"hold": self.hold, "agent": self.identity, "workflow": WORKFLOW}
        return await self.post(f"/runs/{run_id}/hold", **fields)

    async def leave(self, run_id):
        await self.post(f"/runs/{run_id}/leave", hold=self.hold, outcome="succeeded")


async def hold_a_run(agent, arrived):
    held = await agent.take(agent.hold)
    arrived.set()
    interval = held["lease"] / BEATS_PER_LEASE
    next_beat = time.monotonic() + random.uniform(0, interval)
    while True:
        await asyncio.sleep(next_beat - time.monotonic())
        next_beat = time.monotonic() + interval
        answer = await agent.post("/agents/heartbeat", agent=agent.identity, holds=[agent.hold])
        assert not answer["lost"], "an agent lost its hold"


async def wait_for_work(agent, arrived):
    seconds = 0
    while True:
        path = f"/agents/work?wait={seconds}"
        answer = await agent.post(path, agent=agent.identity, workflows=[WORKFLOW])
        for job in answer["jobs"]:
            await agent.take(job["run_id"], offered=True)
            await agent.leave(job["run_id"])
        if arrived.is_set():
            seconds = LONGEST_WAIT
        else:  # so that their waits do not all end together
            seconds = round(random.uniform(1, LONGEST_WAIT), 2)
            arrived.set()


async def main(port, token, occupation, size):
    work = {"hold": hold_a_run, "wait": wait_for_work}[occupation]
    async with asyncio.TaskGroup() as agents:
        arrivals = []
        for _ in range(int(size)):
            agent = Agent(int(port), token)
            await agent.connect()
            arrivals.append(asyncio.Event())
            agents.create_task(work(agent, arrivals[-1]))
            if len(arrivals) >= ARRIVING_AT_ONCE:
                await arrivals.pop(0).wait()
        for arrived in arrivals:
            await arrived.wait()
        print("ready", flush=True)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(main(*sys.argv[1:]))
