"""`python -m convtwin`."""

from convtwin.cli import main

if __name__ == "__main__":
    main()
