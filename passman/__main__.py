from passman.cli import main

main(prog_name="passman")
