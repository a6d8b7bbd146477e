"""What a flood from one team's token does to another team's requests.

The same flood with the administrator's token, which has no limit, shows what the limit prevents.
"""

import contextlib
import statistics
import subprocess
import time

from harness import Targets, controller, cpu_seconds, running

from ebbtide import Client

ROUNDS = 3
REQUESTS = 150
CONNECTIONS = 64
TARGET = 1.5
IDLE = {"run": "work", "max_replicas": 1, "rules": [{"type": "event", "name": "load", "target": 1}]}


def latencies(client: Client) -> list[float]:
    seconds = []
    for _ in range(REQUESTS):
        began = time.perf_counter()
        client.pools()
        seconds.append(time.perf_counter() - began)
        time.sleep(0.017)  # Stay below this token's own limit.
    return seconds


def main() -> None:
    pools = {f"{team}-{n}": {**IDLE, "team": team} for team in ("loud", "quiet") for n in range(10)}
    with controller(pools, teams={"loud": {}, "quiet": {}}) as (_, pid, client):
        endpoint, administrator = client._find()
        loud, quiet = (
            Client(endpoint.url, administrator, team=team).create_token(team, "viewer")
            for team in ("loud", "quiet")
        )
        floods = {"no flood": None, "a team's flood": loud, "a flood without limit": administrator}
        times: dict[str, list[float]] = {name: [] for name in floods}
        loads: dict[str, list[float]] = {name: [] for name in floods}
        for name, token in [*floods.items()] * ROUNDS:
            with contextlib.ExitStack() as stack:
                if token:
                    wrk = (
                        "wrk",
                        "-t1",
                        f"-c{CONNECTIONS}",
                        "-d1h",
                        f"-HAuthorization: Bearer {token}",
                    )
                    url = f"{endpoint.url}/v1/pools?team=loud"
                    stack.enter_context(running(*wrk, url, stdout=subprocess.DEVNULL))
                time.sleep(1)  # The flood's first burst passes.
                began, used = time.perf_counter(), cpu_seconds(pid)
                times[name] += latencies(Client(endpoint.url, quiet))
                loads[name].append((cpu_seconds(pid) - used) / (time.perf_counter() - began))
    for name, seconds in times.items():
        median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=100)[94]
        load = statistics.mean(loads[name])
        print(f"{name}: {median * 1000:.1f} ms, p95 {slow * 1000:.1f} ms, {load:.0%} of a core")
    ratio = statistics.median(times["a team's flood"]) / statistics.median(times["no flood"])
    targets = Targets()
    targets.check(f"beside a team's flood: {ratio:.2f}x", f"{TARGET:g}x", ratio <= TARGET)
    targets.exit()


if __name__ == "__main__":
    main()
