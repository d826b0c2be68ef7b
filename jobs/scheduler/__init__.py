"""A batch scheduler, to replay logs and to write synthetic ones."""
