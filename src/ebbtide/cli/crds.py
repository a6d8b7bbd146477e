import click


@click.command()
def crds() -> None:
    """Print the definition of the Pool resource, for kubectl apply."""
    from ebbtide.config.crd import manifests
    from ebbtide.kube.printing import as_documents

    click.echo(as_documents(manifests()), nl=False)
