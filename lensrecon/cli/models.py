import click

import lensrecon


@click.command("models")
def command() -> None:
    """List the models and shipped weights, with their cards."""
    formatter = click.HelpFormatter()
    for name, card in lensrecon.list_models().items():
        with formatter.section(name):
            formatter.write_dl(list(card.items()))
    click.echo(formatter.getvalue(), nl=False)
