"""A worker that records what it owns, and what to read from that record."""

from collections import Counter

CONSUMER = """
import os, time
from ebbtide.worker import assignments

history = open(os.environ["HISTORY"], "ab", 0)
me, mine = f"{os.environ['EBBTIDE_WORKER']}/{os.urandom(3).hex()}", {}

def note(event, vreplica, epoch):
    history.write(f"{me} {event} {vreplica[0]} {vreplica[1]} {epoch}\\n".encode())

for assignment in assignments():
    wanted = {(t, n): e for t, share in assignment.items() for n, e in share.vreplicas.items()}
    while not wanted and mine and os.path.exists("hang"):
        time.sleep(1)
    time.sleep(0.1)  # A successor that did not wait would be first.
    for vreplica in mine.keys() - wanted.keys():
        note("stop", vreplica, mine[vreplica])
    for vreplica in wanted.keys() - mine.keys():
        note("start", vreplica, wanted[vreplica])
    mine = wanted
"""


class History:
    def __init__(self, path):
        self.path = path
        path.touch()

    def events(self):
        lines = (line.split() for line in self.path.read_text().splitlines())
        return [(who, event, (tenant, int(n)), int(e)) for who, event, tenant, n, e in lines]

    def starts(self):
        return Counter(vreplica for _, event, vreplica, _ in self.events() if event == "start")

    def check_one_owner(self):
        owners, epochs = {}, Counter()
        for who, event, vreplica, epoch in self.events():
            if event == "stop":
                assert owners.pop(vreplica) == who
            else:
                assert vreplica not in owners, f"{who} started {vreplica} beside {owners[vreplica]}"
                assert epoch >= epochs[vreplica]
                owners[vreplica], epochs[vreplica] = who, epoch
        return owners
