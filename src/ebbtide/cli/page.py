import click

from ebbtide._transport import route
from ebbtide.cli import _options
from ebbtide.cli._output import say, say_json
from ebbtide.client import Client


@click.command()
@_options.json
@_options.client
def page(client: Client, as_json: bool) -> None:
    """Print a link that signs in to the page. It works once, within five minutes."""
    from ebbtide.server.page.sign_in import link

    reply = client._request("POST", route("page", "code"), repeatable=True)
    url = client._find()[0].url
    address = link(url if "://" in url else f"http://{url}", reply["code"])
    if as_json:
        say_json({"link": address, "lasts": reply["lasts"]})
    else:
        say(address)
