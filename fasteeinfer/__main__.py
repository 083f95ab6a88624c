from fasteeinfer.cli import run

run()
