import click

from ebbtide.cli._output import say
from ebbtide.support.text import plural


@click.command("clean-up")
@click.option(
    "--namespace",
    "namespaces",
    metavar="NAME",
    multiple=True,
    help="Clean up this namespace. Repeat the option for several.",
)
@click.option("--all-namespaces", is_flag=True, help="Clean up the whole cluster.")
@click.option(
    "--webhooks",
    metavar="NAME",
    help="Remove the guard's webhooks that have this name, which is in the controller's log.",
)
@click.option("--pools", is_flag=True, help="Remove the finalizers of all Pool resources.")
@click.option(
    "--context",
    metavar="NAME",
    help="Use this context of the kubeconfig, in place of the current one.",
)
@click.option(
    "--installation",
    metavar="NAME",
    envvar="EBBTIDE_INSTALLATION",
    help="Remove only this installation's marks. The default comes from EBBTIDE_INSTALLATION.",
)
def clean_up(
    namespaces: tuple[str, ...],
    all_namespaces: bool,
    webhooks: str | None,
    pools: bool,
    context: str | None,
    installation: str | None,
) -> None:
    """Remove what an uninstalled controller left behind in a cluster.

    Held pods lose their marks and their disruption budgets, so that they block nothing. No pod
    is deleted. The chart runs this by itself.
    """
    import asyncio
    import contextlib

    from ebbtide.backends.kubernetes.guard.leftovers import delete_marks, delete_webhooks
    from ebbtide.kube.cluster import Clusters
    from ebbtide.kube.pools import remove_finalizers

    async def run() -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((clusters := Clusters()).close)
            cluster = await clusters.get(context)
            if webhooks:
                await delete_webhooks(cluster, webhooks)
                say(f"the webhooks {webhooks} are gone")
            if pools:
                say(f"freed {plural(await remove_finalizers(cluster), 'Pool resource')}")
            default = [] if webhooks or pools else [cluster.namespace]
            for namespace in [None] if all_namespaces else namespaces or default:
                count = await delete_marks(cluster, namespace, installation)
                say(f"unmarked {plural(count, 'pod')} in {namespace or 'the cluster'}")

    asyncio.run(run())
