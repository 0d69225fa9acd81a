"""`python -m irc`."""

from irc.cli import main

main(prog_name="irc")
