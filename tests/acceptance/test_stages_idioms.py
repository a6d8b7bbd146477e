"""What works on stock Dask works on a small pool that starts at zero."""

import contextlib
import os
import threading
from concurrent.futures import CancelledError

import dask
import dask.dataframe as dd
import distributed
import pytest

from ebbtide import EbbtideError
from ebbtide.dask import Cluster, with_resources
from ebbtide.model.profile import MANAGER, Profile
from tests.support.project import Project
from tests.support.stages import GPU, WIDE, Etl, arrivals, wait_at, where
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("stages-idioms")
LARGE = Profile(executor={"memory": "1g"})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("idioms"))
    with contextlib.closing(project):
        etl = Etl(project)
        etl.write(max_replicas=2, downscale_delay="100ms")
        project.up()
        yield etl
        assert "Traceback" not in project.log
        assert "Error transitioning" not in etl.scheduler_log()


@pytest.fixture
def etl(shared, tmp_path):
    """A new program, and a pool of at most two workers that is at zero."""
    shared.wait_for(0)
    with shared.connect() as client, client.cluster:
        shared.warnings = []
        client.subscribe_topic("warn", lambda event: shared.warnings.append(event[1]))
        yield shared
        (tmp_path / "open").touch()


def name(*_):
    return distributed.get_worker().name


class Model:
    """It cannot be pickled."""

    def __init__(self, gate=None):
        self.lock, self.home = threading.Lock(), name()
        if gate:
            wait_at(gate)

    def predict(self, *_):
        return self.home == name()


def fill_with_models(etl, gate, profile, **options):
    make = with_resources(Model, profile)
    models = [etl.client.submit(make, gate, pure=False, **options) for _ in range(2)]
    until(lambda: len(set(arrivals(gate))) == 2)
    (gate / "open").touch()
    distributed.wait(models)
    return models


def test_the_pool_runs_the_release_that_the_program_has(etl):
    def release():
        return dask.__version__, distributed.__version__

    expected = (os.environ.get("DASK_RELEASE", dask.__version__),) * 2
    assert etl.client.submit(release).result() == etl.client.run_on_scheduler(release) == expected


def test_tasks_go_to_the_model_that_they_need(etl, tmp_path):
    for model in fill_with_models(etl, tmp_path, "default"):
        assert all(etl.client.gather(etl.client.map(Model.predict, [model] * 6, range(6))))


def test_tasks_of_any_profile_go_to_a_model_even_while_its_worker_drains(etl):
    model = etl.client.submit(with_resources(Model, WIDE))
    assert etl.client.submit(Model.predict, model).result()
    assert etl.client.submit(with_resources(Model.predict, GPU), model).result()
    until(lambda: "run without their profile" in str(etl.warnings))
    etl.wait_for(0, state="ready")
    assert etl.client.submit(Model.predict, model, 1).result()


def test_a_delayed_model_can_have_a_profile(etl):
    model = with_resources(dask.delayed(Model)(), GPU)
    assert dask.compute(*(model.predict(n) for n in range(4))) == (True,) * 4


def test_a_task_that_needs_models_on_two_workers_is_told_so(etl, tmp_path):
    models = fill_with_models(etl, tmp_path, "default")
    with pytest.raises(EbbtideError, match="on different workers and cannot be sent"):
        etl.client.submit(len, models).result()


@pytest.mark.parametrize("actor", [False, True], ids=["results", "actors"])
def test_a_pool_full_of_models_runs_what_it_can_and_explains_the_rest(etl, tmp_path, actor):
    def validate(on):  # Dask's own checks forbid an actor to wait for a worker.
        etl.client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "validate", on))

    validate(not actor)
    models = fill_with_models(etl, tmp_path, LARGE, actor=actor)
    assert etl.client.submit(sum, etl.client.scatter([1, 2])).result() == 3
    frame = dd.from_dict({"n": range(8)}, npartitions=2)
    assert sorted(frame.shuffle("n", shuffle_method="p2p").compute().n) == list(range(8))

    waiting = etl.client.submit(with_resources(where, GPU))
    reason = "group gpu are waiting for a worker: actors or results that cannot be pickled"
    until(lambda: reason in str(etl.status()["problems"]) and reason in str(etl.warnings))
    etl.client.cancel(models)
    assert waiting.result() == "gpu"
    until(lambda: reason not in str(etl.status()["problems"]))
    validate(True)


def test_a_worker_that_a_model_keeps_takes_the_other_results_to_make_room(etl, tmp_path):
    number = etl.client.submit(wait_at, tmp_path, 7)
    until(lambda: arrivals(tmp_path))
    # This starts a second worker, which is the first to be drained and turns out unable to leave.
    model = etl.client.submit(Model)
    distributed.wait(model)
    (tmp_path / "open").touch()
    distributed.wait(number)
    assert etl.client.submit(with_resources(where, GPU)).result() == "gpu"
    assert number.result() == 7
    assert etl.client.submit(Model.predict, model).result()


def test_work_that_models_keep_out_is_warned_of_and_fails_after_start_timeout(project, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    with contextlib.closing(Etl(project)) as etl:
        etl.write(max_replicas=2, downscale_delay="100ms", start_timeout="5s")
        project.up()
        client = etl.connect()
        models = fill_with_models(etl, gate, "default")
        cause = "results that cannot be pickled keep etl-.*, etl-.*; release them"
        with (
            pytest.warns(UserWarning, match=f"group gpu are waiting for a worker: .*{cause}"),
            pytest.raises(EbbtideError, match=f"can have no worker: .*{cause}"),
        ):
            client.submit(with_resources(where, GPU)).result()
        assert all(client.gather(client.map(Model.predict, models)))


def count_call(variable):
    os.environ[variable] = os.environ.get(variable, "") + "x"


def calls(*_):
    return os.environ.get("SET_UP"), os.environ.get("CLEAN_UP")


def test_run_sets_up_later_workers_and_repeats_nothing_else(etl):
    client = etl.client
    assert len(client.run(count_call, "SET_UP")) == 1
    with pytest.raises(ZeroDivisionError):
        client.run(divmod, 1, 0)
    etl.wait_for(0)
    assert client.submit(with_resources(calls, GPU)).result() == ("x", None)
    assert not etl.warnings

    assert client.run(count_call, "CLEAN_UP")
    etl.wait_for(0)
    assert client.submit(calls).result() == ("x", None)
    until(lambda: "has not run that function" in str(etl.warnings))

    client.close()
    etl.wait_for(0)
    with etl.connect() as other:
        assert other.submit(calls).result() == (None, None)


def test_waiting_for_workers_starts_them_and_keeps_them_until_there_is_work(etl):
    with pytest.raises(EbbtideError, match="cannot be 3 workers, since max_replicas is 2"):
        etl.client.wait_for_workers(3)
    etl.client.wait_for_workers(2)
    assert len(etl.client.nthreads()) == 2
    until(lambda: "program has asked for 2 workers" in str(etl.status()["reasons"]))
    assert etl.client.submit(where).result() == "default"
    etl.wait_for(0)


def test_waiting_for_workers_times_out_as_in_dask(etl):
    etl.project.client.pause("etl", 0)
    try:
        with pytest.raises(TimeoutError, match="Only 0/1 workers"):
            etl.client.wait_for_workers(1, timeout="100ms")
    finally:
        etl.project.client.resume("etl")


def test_a_direct_scatter_starts_a_default_worker(etl):
    futures = etl.client.scatter([1, 2], direct=True)
    assert etl.client.submit(sum, futures).result() == 3
    etl.client.cancel(futures)
    etl.wait_for(0)


def test_a_broadcast_waits_for_a_worker_if_all_are_retiring(etl):
    future = etl.client.scatter(1, direct=True)
    etl.project.client.pause("etl", 0)
    until(
        lambda: not etl.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running))
    )
    resume = threading.Timer(0.5, etl.project.client.resume, ["etl"])
    resume.start()
    etl.client.replicate(future)
    resume.join()
    assert future.result() == 1


def test_scale_fixes_the_count_and_gives_way_to_other_profiles(etl, tmp_path):
    cluster = etl.client.cluster
    for count in (-1, 1.5, "2", 3):
        with pytest.raises(EbbtideError, match="workers"):
            cluster.scale(count)
    cluster.scale(2)
    etl.wait_for(2, state="ready")
    assert etl.client.submit(with_resources(where, GPU)).result() == "gpu"

    cluster.scale(1)
    futures = etl.client.map(wait_at, [tmp_path] * 4, range(4))
    until(lambda: "program has asked for at most 1" in str(etl.status()["reasons"]))
    cluster.adapt(minimum=1, maximum=2)
    until(lambda: len(set(arrivals(tmp_path))) == 2)
    (tmp_path / "open").touch()
    etl.client.gather(futures)
    etl.client.cancel(futures)
    etl.wait_for(1)
    cluster.close()
    etl.wait_for(0)


def test_restart_gives_new_workers_and_is_no_failure(etl, tmp_path):
    client = etl.client
    client.restart()
    client.cluster.scale(2)
    client.wait_for_workers(2)
    running = client.submit(wait_at, tmp_path)
    until(lambda: arrivals(tmp_path))
    for _ in range(2):
        before = set(client.nthreads())
        client.restart()
        assert len(after := set(client.nthreads())) == 2 and not before & after
    assert running.cancelled() and client.submit(where).result() == "default"
    assert not etl.status()["problems"]
    assert not [each for each in etl.status()["ended"] if each["state"] == "failed"]


def test_a_program_that_stops_waiting_leaves_no_demand(etl):
    def asked_for(dask_scheduler):
        return dask_scheduler.plugins["ebbtide"]._requests.minimum()

    etl.project.client.pause("etl", 0)
    try:
        wait = threading.Thread(target=wait_until_closed, args=[etl.client])
        wait.start()
        until(lambda: etl.client.run_on_scheduler(asked_for) == 2)
        etl.client.cluster.close()
        until(lambda: etl.client.run_on_scheduler(asked_for) == 0)
        wait.join()
    finally:
        etl.project.client.resume("etl")


def wait_until_closed(client):
    with contextlib.suppress(OSError, CancelledError):
        client.wait_for_workers(2)


@pytest.mark.parametrize("is_embedded", [True, False], ids=["embedded", "file"])
def test_a_programs_calls_act_at_once_whatever_the_delay(project, monkeypatch, is_embedded):
    monkeypatch.setattr(MANAGER, "default", MANAGER.default)
    default = Profile(executor={"cores": 2, "memory": "616m"})
    whole, half = Profile(task={"cpus": 2}), Profile(task={"cpus": 0.5})
    keys = {"max_replicas": 2, "downscale_delay": "1h", "merge_conflicts": True}
    if is_embedded:
        cluster = Cluster(profile=default, profiles={whole: {"max_replicas": 1}}, **keys)
    else:
        profiles = {"default": default.model_dump(mode="json"), "whole": {"task": {"cpus": 2}}}
        Etl(project).write({"profiles": profiles}, profiles={"whole": {"max_replicas": 1}}, **keys)
        project.up()
        cluster, whole = Cluster.connect("etl", state=project.directory / ".ebbtide"), "whole"

    def has(count):
        until(lambda: len(cluster.controller.pool(cluster.pool)["workers"]) == count)

    with cluster, distributed.Client(cluster) as client:
        client.restart()
        client.wait_for_workers(2)
        cluster.scale(1)
        has(1)
        cluster.scale(0)
        has(0)
        assert client.scatter(7, direct=True, broadcast=True).result() == 7
        cluster.scale(cores=3)
        client.wait_for_workers(2)
        before = set(client.nthreads())
        client.restart()
        assert len(after := set(client.nthreads())) == 2 and not before & after
        with pytest.warns(UserWarning, match="ignores interval"):
            cluster.adapt(maximum_memory="1500MiB", interval="1s")
        has(1)
        cluster.scale(0)
        has(0)

        # Task requests alone have the default executor, and are merged before they get it.
        both = with_resources(with_resources(dask.delayed(shape)(), half), whole)
        assert both.compute() == (1, 1000 * 2**20)
        with pytest.raises(EbbtideError, match=r"task\(cpus=3\) does not fit the default"):
            client.submit(with_resources(shape, Profile(task={"cpus": 3}))).result()
        groups = {each["group"] for each in cluster.controller.pool(cluster.pool)["workers"]}
        assert (f"profile-{whole.id}" if is_embedded else "whole") in groups


def shape():
    worker = distributed.get_worker()
    return worker.state.nthreads, worker.memory_manager.memory_limit
