"""The `slurm` backend: each worker is a batch job."""
