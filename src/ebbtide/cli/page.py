import click

from ebbtide.cli import _options
from ebbtide.cli._output import say_result
from ebbtide.client import Client
from ebbtide.client._transport import route


@click.command()
@_options.json
@_options.client
def page(client: Client, as_json: bool) -> None:
    """Print a link that signs in to the page. It works once, within five minutes."""
    from ebbtide.server.page.sign_in import link

    reply = client._request("POST", route("page", "code"), repeatable=True)
    url = client._find(for_browser=True)[0].url
    address = link(url if "://" in url else f"http://{url}", reply["code"])
    say_result({"link": address, "lasts": reply["lasts"]}, address, as_json)
