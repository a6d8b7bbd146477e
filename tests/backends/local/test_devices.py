import json
import os
import socket

import pytest

from ebbtide.backends.local import claims
from ebbtide.backends.local.devices import discover
from ebbtide.model.errors import EbbtideError
from ebbtide.model.profile import Profile
from tests.backends.local.harness import IDLE
from tests.support.servers import free_port
from tests.support.waiting import eventually

THREE = """echo '{"name": "gpu", "addresses": ["a", "b", 2]}'"""
SHOW = f'echo "[$CUDA_VISIBLE_DEVICES] $EBBTIDE_RESOURCES"; exec {IDLE}'


def gpus(amount=1, script=THREE):
    return Profile(executor={"resources": {"gpu": {"amount": amount, "discovery_script": script}}})


async def shown(pool, worker):
    return (await eventually(lambda: pool.log(worker.name))).strip()


async def test_pools_share_the_gpus_and_wait_for_a_free_one(host):
    big, small = host.pool(SHOW, "big", profile=gpus(2)), host.pool(SHOW, "small", profile=gpus())
    (first,), (second,) = await big.scale(1), await small.scale(2)
    assert await shown(big, first) == f"[a,b] {json.dumps({'gpu': ['a', 'b']})}"
    assert (await shown(small, second)).startswith("[2]")
    assert small.view().problems == [
        "another worker needs 1 gpu device, and 0 of this machine's 3 are free"
    ]
    wakes = small.wakes
    await big.stop(first)
    await eventually(lambda: small.wakes > wakes)
    _, third = await small.scale(2)
    assert (await shown(small, third)).startswith("[a]")
    assert not small.view().problems


async def test_a_shortage_wakes_the_loop_once(host):
    await host.pool(name="other", profile=gpus()).scale(1)
    pool = host.pool(profile=gpus(3))
    assert await pool.scale(1) == await pool.scale(1) == []
    assert pool.wakes == 1


async def test_more_gpus_than_the_machine_has_is_an_error(host):
    with pytest.raises(EbbtideError, match="needs 4 gpu devices, and this machine has 3"):
        await host.pool(profile=gpus(4)).scale(1)


async def test_a_start_that_fails_frees_its_gpus_and_does_not_wake_itself(host):
    broken = host.pool(profile=gpus(), workdir=host.directory / "missing")
    with pytest.raises(EbbtideError):
        await broken.scale(4)
    assert broken.wakes == 0
    assert len(await host.pool(name="other", profile=gpus(3)).scale(1)) == 1


async def test_gpus_stay_taken_across_a_restart(host):
    await host.pool(profile=gpus(2)).scale(1)
    await host.restart()
    assert len(await host.pool(name="other", profile=gpus()).scale(3)) == 1


@pytest.mark.parametrize(
    ("profile", "visible"),
    [
        (None, "[4,5]"),
        (Profile(executor={"resources": {"licence": 1}}), "[]"),
        (gpus(script=None), "[4]"),
    ],
)
async def test_a_profile_confines_a_worker_within_the_controllers_gpus(
    host, monkeypatch, profile, visible
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    pool = host.pool(SHOW, profile=profile)
    assert (await shown(pool, *await pool.scale(1))).startswith(visible)


async def test_nvidia_smi_is_asked_when_nothing_else_names_the_gpus(host, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", os.fspath(host.directory))
    with pytest.raises(EbbtideError, match="there is no nvidia-smi"):
        await discover(gpus(script=None), host.directory)
    host.script("nvidia-smi", "echo 0; echo 1")
    assert await discover(gpus(script=None), host.directory) == {"gpu": ["0", "1"]}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo no driver >&2; exit 9", "exited with code 9: no driver"),
        ("echo 0,1", "printed '0,1'"),
        ("""echo '{"name": "gpu", "addresses": "01"}'""", "printed"),
        ("""echo '{"name": "fpga", "addresses": []}'""", "is 'fpga', not 'gpu'"),
    ],
)
async def test_a_broken_discovery_script_starts_nobody_and_says_why(host, script, cause):
    pool = host.pool(profile=gpus(script=script))
    with pytest.raises(EbbtideError, match=f"cannot find the gpu devices: .*{cause}"):
        await pool.scale(1)
    assert pool.workers == []


def test_a_port_is_handed_out_only_if_nobody_has_it(monkeypatch):
    with socket.create_server((claims.HOST, 0)) as listener:
        free = free_port()
        monkeypatch.setattr(claims, "PORTS", [listener.getsockname()[1], free])
        shared = claims.Claims()
        assert shared.free_port() == free
        shared.claim(free, {})
        with pytest.raises(EbbtideError, match="no port"):
            shared.free_port()
