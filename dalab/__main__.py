"""`python -m dalab`, which is also how torchrun starts us."""

from dalab.cli import main

main()
