"""`python -m hpcdose`."""

from .edges.cli import main

if __name__ == "__main__":
    main()
