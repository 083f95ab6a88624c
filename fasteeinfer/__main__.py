from fasteeinfer.cli import main

main(prog_name="fasteeinfer")
