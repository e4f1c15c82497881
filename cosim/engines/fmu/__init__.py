"""The engines that step the binary of an FMU, through FMPy or PyFMI."""
