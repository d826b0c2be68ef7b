"""Read the times, durations and sizes that schedulers and spreadsheets write."""
