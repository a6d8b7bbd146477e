import click


@click.command()
def crds() -> None:
    """Print the definition of the Pool resource, for kubectl apply."""
    import json

    import yaml

    from ebbtide.config.crd import definition

    # The trip through JSON unshares the parts that YAML would print as aliases.
    click.echo(yaml.safe_dump(json.loads(json.dumps(definition())), sort_keys=False), nl=False)
