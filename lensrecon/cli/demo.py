import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import escape_control_characters
from lensrecon.reconstruction.options import DemoOptions


@click.command("demo")
@click.option("-o", "--output", type=options.PATH_TYPE, default="lensrecon-demo.png", show_default=True)
@options.add_options(DemoOptions)
def command(output: str, device: str, overwrite: bool) -> None:
    """Simulate a capture, reconstruct it, and save a comparison."""
    for model, psnr in lensrecon.demo(output, device=device, overwrite=overwrite).items():
        click.echo(f"{model:<8}{psnr:.1f} dB")
    click.echo(f"Saved {escape_control_characters(output)}")
