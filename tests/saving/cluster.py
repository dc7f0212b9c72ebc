"""A real Dask cluster on loopback. The benchmarks use it too."""


def dask_cluster(folder):
    """Of two processes."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(folder),
    )
