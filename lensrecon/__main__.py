from lensrecon.cli import main

main(prog_name="lensrecon")
