"""What every layer needs: pytrees, the two modes of execution, precision and the device."""
