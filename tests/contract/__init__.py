"""What every back end promises, shown with real processes and real signals."""
