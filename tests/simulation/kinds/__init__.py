"""For each kind: its workers, whoever else talks to the controller, and what they are promised."""

from tests.simulation.kinds import dask, jobs, service, shards, workers

MODELS = {
    "workers": workers.Workers,
    "jobs": jobs.Jobs,
    "shards": shards.Shards,
    "service": service.Service,
    "dask": dask.Dask,
}
