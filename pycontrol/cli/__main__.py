"""`python -m pycontrol.cli` is `glucofmu`."""

from pycontrol.cli import main

if __name__ == "__main__":
    main()
