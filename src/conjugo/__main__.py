"""`python -m conjugo`."""

from conjugo.cli import main

main()
