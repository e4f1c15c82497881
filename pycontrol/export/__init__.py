"""Controllers as FMUs, and studies as SSP packages, to take to other tools."""
