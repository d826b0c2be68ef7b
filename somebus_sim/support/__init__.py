"""What every part of the suite needs: errors, files, workers, tables and report pages."""
