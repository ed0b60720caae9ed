"""From evidence (readings, profiles, traces) to findings. Nothing but the trial imports torch."""
